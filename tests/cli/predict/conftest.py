import pytest

from tests.inference.colour_model import colour_model
from yolov1_jax import cli
from yolov1_jax.weights.model_file import save_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "colours.safetensors"
    save_model(colour_model(), path)
    return str(path)


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: cli.main(["predict", "--model", model, *words])
