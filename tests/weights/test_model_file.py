import dataclasses
import json
import pickle

import chex
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from yolov1_jax import Grid, UserError
from yolov1_jax.config import Head
from yolov1_jax.models.network import Architecture, variable_shapes
from yolov1_jax.weights.model import Model, flatten, in_backbone
from yolov1_jax.weights.model_file import load_model, save_model
from yolov1_jax.weights.pretrained import read_backbone

CLASSES = ("灭火器", "fire door", "007")
BIAS = "params/head/projection/bias"


def random_model(backbone):
    grid = Grid(2, 3, len(CLASSES), class_per_box=True, neighbours=1.5)
    architecture = Architecture(backbone, 1, Head("conv", width=8), grid, 32, "logit", "logit")
    rng = np.random.default_rng(0)
    shapes = flatten(variable_shapes(architecture))
    weights = {name: rng.random(leaf.shape, np.float32) for name, leaf in shapes.items()}
    return Model(architecture, CLASSES, weights, 0.35, 0.5, "float32")


@pytest.fixture(scope="module")
def model():
    return random_model("mini")


@pytest.fixture
def file(model, tmp_path):
    save_model(model, tmp_path / "模型/model.safetensors")
    return tmp_path / "模型/model.safetensors"


def refusal(file):
    with pytest.raises(UserError) as caught:
        load_model(file)
    assert str(file) in str(caught.value)
    return str(caught.value)


def rewrite(file, edit):
    with safetensors.safe_open(file, "numpy") as opened:
        description = json.loads(opened.metadata()["yolov1_jax"])
    weights = safetensors.numpy.load(file.read_bytes())
    edit(description, weights)
    safetensors.numpy.save_file(weights, file, {"yolov1_jax": json.dumps(description)})


def test_round_trip_from_a_file_or_its_folder(model, file):
    for source in (file, str(file.parent)):
        loaded = load_model(source)
        assert vars(loaded) | {"weights": None} == vars(model) | {"weights": None}
        chex.assert_trees_all_equal(loaded.weights, model.weights)


def test_arrays_in_another_memory_order_are_saved_by_value(model, file):
    weights = {name: np.asfortranarray(value) for name, value in model.weights.items()}
    save_model(dataclasses.replace(model, weights=weights), file)
    chex.assert_trees_all_equal(load_model(file).weights, model.weights)


def test_a_missing_model_says_what_would_do(tmp_path):
    assert "no such model. Give a run folder" in refusal(tmp_path / "nothing")
    assert "has no model.safetensors" in refusal(tmp_path)


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_cut_file(file, length):
    file.write_bytes(file.read_bytes()[:length])
    assert "cut short" in refusal(file)


def test_one_changed_bit_in_the_weights(file):
    content = bytearray(file.read_bytes())
    content[-1000] ^= 1
    file.write_bytes(content)
    assert "weights are damaged" in refusal(file)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_another_projects_weights(file, dtype):
    safetensors.numpy.save_file({"weight": np.zeros(3, dtype)}, file, {"format": "pt"})
    assert "not a model of this project" in refusal(file)


def test_a_pickle_is_never_run(file, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    file.write_bytes(pickle.dumps(MakesAFile()))
    assert "not a model file" in refusal(file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d, w: d.update(format_version=2, architecture=None), "version 2, and this release"),
        (lambda d, w: d.pop("classes"), "damaged description (KeyError('classes'))"),
        (lambda d, w: d.update(architecture=[1]), "damaged description"),
        (lambda d, w: d.update(threshold="high"), "damaged description"),
        (lambda d, w: d.update(backbone=7), "does not fit the network"),
        (lambda d, w: d.update(precision="int4"), "precision must be one of"),
        (lambda d, w: d["architecture"].update(backbone="os.system"), "name must be one of"),
        (lambda d, w: d["classes"].pop(), "names 2 classes, but its grid has 3"),
        (lambda d, w: d["architecture"]["grid"].update(boxes=2), "(24,), expected (16,)"),
        (lambda d, w: w.pop(BIAS), f"{BIAS} is missing"),
        (lambda d, w: w.update(stray=np.zeros(1)), "which has no stray"),
    ],
)
def test_a_file_that_is_newer_or_contradicts_itself(file, edit, message):
    rewrite(file, edit)
    assert message in refusal(file)


@pytest.fixture(scope="module")
def resnet():
    return random_model("resnet18")


@pytest.fixture
def frozen(resnet, downloaded):
    head = {name: value for name, value in resnet.weights.items() if not in_backbone(name)}
    return dataclasses.replace(resnet, weights=head | read_backbone("resnet18", downloaded))


def test_a_head_only_file_checks_its_backbone_offline(frozen, downloaded, no_network, tmp_path):
    file = tmp_path / "head.safetensors"
    save_model(frozen, file, "someone/resnet")
    assert not any(map(in_backbone, safetensors.numpy.load(file.read_bytes())))
    chex.assert_trees_all_close(load_model(file).weights, frozen.weights, atol=3e-4)

    downloaded.write_bytes(downloaded.read_bytes()[:-1] + b"\1")
    assert f"{downloaded} is not the backbone that it was trained on" in refusal(file)
    assert not no_network


def test_a_head_only_file_outlives_a_change_on_the_hub(frozen, downloaded, no_network, tmp_path):
    save_model(frozen, tmp_path / "head.safetensors", "someone/resnet")
    repository, later = downloaded.parents[2], "b" * 40
    (repository / "snapshots" / later).mkdir()
    (repository / "snapshots" / later / downloaded.name).write_bytes(b"other weights")
    (repository / "refs/main").write_text(later)
    loaded = load_model(tmp_path / "head.safetensors")
    chex.assert_trees_all_close(loaded.weights, frozen.weights, atol=3e-4)


def test_a_damaged_download_is_named_behind_the_hubs_link(frozen, downloaded, no_network, tmp_path):
    save_model(frozen, tmp_path / "head.safetensors", "someone/resnet")
    blob = downloaded.rename(tmp_path / "blob")
    downloaded.symlink_to(blob)
    blob.write_bytes(blob.read_bytes()[:-1])
    assert f"{blob} is not the backbone" in refusal(tmp_path / "head.safetensors")


def test_a_backbone_that_differs_from_its_source_stays_in_the_file(resnet, downloaded, tmp_path):
    save_model(resnet, tmp_path / "model.safetensors", str(downloaded))
    chex.assert_trees_all_equal(load_model(tmp_path).weights, resnet.weights)
