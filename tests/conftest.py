import os
from pathlib import Path

import chex
import pytest

chex.set_n_cpu_devices(8)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLOV1_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data (`data/*.tar.gz`) and of Darknet's outputs (`reference/`)."""
    if not os.environ.get("YOLOV1_REFERENCE_DATA"):
        pytest.skip("YOLOV1_REFERENCE_DATA is not set")
    return Path(os.environ["YOLOV1_REFERENCE_DATA"])
