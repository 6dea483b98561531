"""The package's import order."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "yolov1_jax"
# Each imports only from itself and from those before it.
LAYERS = """errors runtime backends core config models data weights inference evaluation export
training cli"""
LEVELS = {name: level for level, name in enumerate(LAYERS.split())}
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def layer_of(dotted):
    return dotted.split(".")[1]


def imported_layers(file):
    """Wherever the import stands: in a function or under TYPE_CHECKING too."""
    package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
    names = []
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    layers = {layer_of(name) for name in names if name.startswith("yolov1_jax.")}
    return layers - {"configs"}  # the recipes, which live outside the package's folder


def test_every_import_points_upwards():
    wrong = []
    for file in MODULES:
        own = layer_of(".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts))
        assert own in LEVELS, f"give {own} a line in LAYERS"
        for layer in imported_layers(file) - {own}:
            if LEVELS.get(layer, len(LEVELS)) >= LEVELS[own]:
                wrong.append(f"{file.relative_to(PACKAGE)} imports {layer}")
    assert not wrong


def test_no_module_is_a_grab_bag():
    assert not [file for file in MODULES if {"utils", "utils.py"} & set(file.parts[-2:])]


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        (
            "from yolov1_jax import Grid, decode_predictions, encode_targets, nms, yolo_loss",
            "flax optax orbax grain tensorflow tensorflow_datasets matplotlib PIL cv2 lxml yaml "
            "huggingface_hub torch yolov1_jax.data yolov1_jax.training",
        ),
        (
            "from yolov1_jax import Detector; import yolov1_jax.cli.predict",
            "optax orbax grain tensorflow tensorflow_datasets matplotlib torch yolov1_jax.training",
        ),
    ],
    ids=["the four functions", "prediction"],
)
def test_imports_load_only_what_they_need(statement, unwanted):
    command = [sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "yolov1_jax" in loaded
    assert not set(unwanted.split()) & set(loaded)
