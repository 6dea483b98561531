"""Every release must open these runs, so never make their files again. A new format gets a folder.

`format_v1` has ended: 60 steps on the tests' dataset, with a frozen backbone, on trainval.
`stopped_run_v1` is release 0.1's `train --config tiny.py --data data --workdir run`, stopped at
step 18 of 24. Its data has no val split, and two folders with the same names.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from yolov1_jax import Detector
from yolov1_jax.cli import main
from yolov1_jax.config import flatten_fields, load_config
from yolov1_jax.data.cache import digest
from yolov1_jax.models.network import Architecture
from yolov1_jax.training.checkpoint import Checkpoints
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.training.settings import for_stored_run
from yolov1_jax.training.state import from_named_arrays, named_arrays, new_state
from yolov1_jax.weights.model import backbone_of
from yolov1_jax.weights.model_file import load_model

RUN = Path(__file__).with_name("format_v1")
STOPPED = Path(__file__).with_name("stopped_run_v1")
SHIPPED = json.loads((STOPPED / "shipped_configs.json").read_text())
COMMAND = ["train", "--config=tiny.py", "--data=data", "--workdir=run"]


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


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STOPPED, tmp_path / "project"))
    shutil.copy(RUN / "model.safetensors", "earlier.safetensors")
    return RunFolder("run")


def test_a_stopped_run_resumes_with_its_own_settings_split_and_files(stopped, capsys):
    before, rows = flatten_fields(json.loads(stopped.config_file.read_text())), stopped.history()
    Path("run/report.html").write_text("from an earlier, shorter run")
    assert main(COMMAND) == 0
    messages = capsys.readouterr().err
    assert "Resuming from step 18" in messages and "ms for a 48×40 image" in messages
    assert stopped.history()[: len(rows)] == rows and stopped.history()[-1]["step"] == 24
    assert "<html" in Path("run/report.html").read_text("utf-8")
    # The checksums of train and val are among these.
    after = flatten_fields(json.loads(stopped.config_file.read_text()))
    assert {name for name in before if before[name] != after[name]} == {"data"}
    assert main([*COMMAND, "--config.cached_views=2"]) == 1
    assert "cached_views: 1 -> 2" in capsys.readouterr().err


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_config_of_the_first_release_still_resumes_by_its_name(tmp_path, name):
    folder = RunFolder(tmp_path)
    folder.config_file.write_text(json.dumps(SHIPPED[name] | {"dataset": {}}))
    for _ in range(2):  # the second time, from what this release stores
        config, asked_for = for_stored_run(load_config(name), (), folder)
        assert flatten_fields(config).items() >= flatten_fields(SHIPPED[name]).items()
        assert config.split_version == 1
        folder.write_config(config, {}, asked_for)
