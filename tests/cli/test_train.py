"""The command's own mistakes. Whole runs are in tests/training."""

from pathlib import Path

import jax
import pytest
from PIL import Image

from yolov1_jax.cli import main
from yolov1_jax.config import Config
from yolov1_jax.training import driver, launch
from yolov1_jax.training.run_folder import RunFolder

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
        (["train", "--workdir", "new"], "new holds no run to resume"),
        (["train", "--config", "shape"], "The shipped ones are"),
        (["train", "--config", "empty.py"], "must define a working get_config()"),
        ([*TRAIN, "--config.epoch=3"], "did you mean epochs"),
        ([*TRAIN, "--config.epochs", "three"], "epochs must be a whole number"),
        ([*TRAIN, "--config.epochs=0"], "epochs must be at least 1"),
        ([*TRAIN, "--config.fast=1"], "did you mean --fast"),
        ([*TRAIN, "--fast"], "leave out one of them"),
        ([*TRAIN, "--config.image_size=100"], "needs a multiple of 16"),
        ([*TRAIN, "--config.init_from=nowhere"], "nowhere: no such model"),
        ([*TRAIN, "--workdir", "empty.py"], "empty.py"),
    ],
)
def test_a_mistake_gets_advice_and_leaves_no_run(capsys, words, advice):
    assert main(words) == 1
    assert advice in capsys.readouterr().err
    assert not list(Path().rglob("config.json"))


@pytest.fixture
def config_for(monkeypatch):
    """The config that a command would train with."""

    def run(*words):
        configs = []
        monkeypatch.setattr(driver, "train", lambda config, *_, **__: configs.append(config))
        assert main(["train", *words]) == 0
        return configs[0]

    return run


def test_only_a_run_with_results_keeps_its_recipe(config_for):
    folder = RunFolder("runs/data")
    folder.write_config(Config(data="data", seed=7), {})
    assert config_for("--data=data").seed == config_for("--config.data=data").seed == 0
    assert config_for("--workdir=runs/data").seed == 7
    (folder.checkpoints / "3").mkdir(parents=True)
    assert config_for("--data=data").seed == 7


def test_a_stored_run_is_not_taken_for_the_other_recipe(capsys):
    folder = RunFolder("runs/data")
    folder.write_config(Config(data="data"), {})
    (folder.checkpoints / "3").mkdir(parents=True)
    assert main(["train", "--data=data", "--fast"]) == 1
    assert "backbone.name: paper ->" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("--config.image_size=100", "needs a multiple of"),
        ("--config.init_from=nowhere", "nowhere: no such model"),
        ("--config.teacher.model=nowhere --config.head.width=8", "nowhere: no such model"),
        ("--config.backbone.weights=nowhere.weights", "no such file"),
        ("--workdir=empty.py", "empty.py"),
        ("--workdir=theirs", "is not part of a run"),
        ("--workdir=busy", "another run is using"),
        ("--workdir=other", "seed: 7 -> 0"),
    ],
)
def test_a_mistake_is_found_before_the_download(monkeypatch, capsys, option, advice):
    monkeypatch.setattr(launch, "load_dataset", lambda *_, **__: pytest.fail("downloaded"))
    Path("theirs/checkpoints/3").mkdir(parents=True)
    Path("other/checkpoints/3").mkdir(parents=True)
    RunFolder("other").write_config(Config(seed=7), {})
    with RunFolder("busy").locked():
        assert main(["train", "--config=paper", *option.split()]) == 1
    assert advice in capsys.readouterr().err


def test_a_folder_named_shapes_is_the_data_only_when_the_user_names_it(config_for):
    Path("data").rename("shapes")
    assert config_for("--config=shapes").data == "shapes"
    assert config_for("--data=shapes").data == str(Path("shapes").absolute())


def test_a_device_without_enough_memory_gets_advice(capsys, monkeypatch):
    def exhaust(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(driver, "warn_if_slow", exhaust)
    assert main(TRAIN) == 1
    assert "Lower --config.batch_size" in capsys.readouterr().err
