import os
import socket
from http import HTTPStatus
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


@pytest.fixture
def bucket(monkeypatch):
    """An empty gs:// bucket in an emulator on loopback, for this process and those it starts."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Set before gcsfs loads, so that it looks for no credentials, metadata server or real host.
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "true")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("GCE_METADATA_ROOT", f"127.0.0.1:{port}")
    monkeypatch.setenv("GOOGLE_AUTH_TOKEN_FOR_TESTING", "none")
    import fsspec.config
    from gcp_storage_emulator.handlers import objects
    from gcp_storage_emulator.server import create_server

    def with_generation(request, response, storage, download=objects.download):
        """The emulator leaves out this header, which TensorStore needs to read a file again."""
        download(request, response, storage)
        if response.status != HTTPStatus.NOT_FOUND:
            stored = storage.get_file_obj(
                request.params["bucket_name"], request.params["object_id"]
            )
            response["x-goog-generation"] = stored["generation"]

    monkeypatch.setattr(objects, "download", with_generation)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    name = f"bucket{port}"
    with create_server("127.0.0.1", port, in_memory=True, default_bucket=name):
        yield f"gs://{name}"
