"""Every release must open `format_v1`, so never make its files again. A new format gets a folder.

It is a run of 60 steps on this folder's dataset: a frozen backbone, and a head trained on trainval.
"""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from yolov1_jax import Detector
from yolov1_jax.data.cache import digest
from yolov1_jax.models.network import Architecture
from yolov1_jax.training.checkpoint import Checkpoints
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.training.state import from_named_arrays, named_arrays, new_state
from yolov1_jax.weights.model import backbone_of
from yolov1_jax.weights.model_file import load_model

RUN = Path(__file__).with_name("format_v1")


def test_the_model_file_finds_what_it_found_when_it_was_written():
    image = np.full((32, 32, 3), 255, np.uint8)
    image[4:21, 10:28] = (255, 0, 0)
    found = Detector.load(RUN)(image)
    assert list(found.names) == ["red"]
    np.testing.assert_allclose(found.boxes, [[11.252, 4.089, 27.570, 19.821]], atol=0.01)
    assert found.scores[0] == pytest.approx(0.5197, abs=1e-3)


def test_the_checkpoint_fits_todays_state_and_holds_the_models_head(tmp_path):
    folder = RunFolder(shutil.copytree(RUN, tmp_path / "run"))
    config, model = folder.config(), load_model(folder.model_file)
    assert Architecture.of(config) == model.architecture
    frozen = backbone_of(model.weights)
    head = {name: value for name, value in model.weights.items() if name not in frozen}
    like = jax.eval_shape(lambda: new_state(head, config.optimizer))
    with Checkpoints(folder.checkpoints) as checkpoints:
        arrays = checkpoints.restore(named_arrays(like), digest(*map(frozen.get, sorted(frozen))))
    state = from_named_arrays(arrays, like)
    assert state.step == arrays["optimizer-count"] == 60
    np.testing.assert_equal(state.average, head)
