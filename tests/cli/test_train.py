"""The command's own mistakes. Whole runs are in tests/training."""

from pathlib import Path

import pytest
from PIL import Image

from yolov1_jax.cli import main

TRAIN = ["train", "--config", "shapes", "--data", "data"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "val"):
        Path("data", split).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(f"data/{split}/{split}.png")
        Path(f"data/{split}/{split}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    Path("data/classes.txt").write_text("cat\n")
    Path("empty.py").write_text("")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["train"], "give --config NAME, --data PATH or both"),
        (["train", "--config", "shape"], "The shipped ones are"),
        (["train", "--config", "empty.py"], "must define a working get_config()"),
        ([*TRAIN, "--config.epoch=3"], "did you mean epochs"),
        ([*TRAIN, "--config.epochs", "three"], "epochs must be a whole number"),
        ([*TRAIN, "--config.epochs=0"], "epochs must be at least 1"),
        ([*TRAIN, "--config.batch_size=12"], "add --config.batch_size=16"),
        ([*TRAIN, "--config.batch_size=8", "--config.augment.mosaic=1"], "batch_size=32"),
        ([*TRAIN, "--config.image_size=100"], "needs a multiple of 16"),
        ([*TRAIN, "--config.init_from=nowhere"], "nowhere: no such model"),
        ([*TRAIN, "--workdir", "empty.py"], "empty.py"),
    ],
)
def test_a_mistake_gets_advice_and_leaves_no_run(capsys, words, advice):
    assert main(words) == 1
    assert advice in capsys.readouterr().err
    assert not list(Path().rglob("config.json"))
