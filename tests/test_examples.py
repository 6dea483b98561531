import runpy
from pathlib import Path

import pytest

from yolov1_jax import Detector, UserError
from yolov1_jax.models.backbones import BACKBONES

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["own_loop.py", "with_nnx.py"])
def test_a_loop_learns(name):
    losses = runpy.run_path(str(EXAMPLES / name))["losses"]
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])


def test_an_own_backbone_learns_and_its_file_holds_no_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        assert runpy.run_path(str(EXAMPLES / "own_backbone.py"))["score"] > 0.2
    finally:
        BACKBONES.pop("tiny", None)
    with pytest.raises(UserError, match=r"'tiny'.*register_backbone"):
        Detector.load("runs/own-backbone")
