"""`model.safetensors`: a model's weights, with everything that is needed to use them."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from yolov1_jax import fields
from yolov1_jax.errors import UserError
from yolov1_jax.models.network import Architecture
from yolov1_jax.storage import replacing
from yolov1_jax.weights import darknet, pretrained
from yolov1_jax.weights.model import Model, in_backbone

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
BUNDLED = Path(__file__).parent.parent / "bundled"
_KEY = "yolov1_jax"


def load_model(source: str | os.PathLike[str]) -> Model:
    """Open a bundled model by name, a run folder, a model file or a Darknet `.weights` file."""
    bundled = {file.stem: file for file in BUNDLED.glob("*.safetensors")}
    path = epath.Path(os.path.expanduser(source))
    if path.is_dir() and (path / MODEL_FILE).exists():
        path /= MODEL_FILE
    elif source in bundled:
        path = epath.Path(bundled[str(source)])
    elif path.is_dir():
        raise UserError(f"{path} has no {MODEL_FILE} yet; run its training to the end")
    elif not path.exists():
        raise UserError(
            f"{source}: no such model. Give a run folder, a model file, a Darknet .weights file "
            f"or a bundled name ({', '.join(bundled)})."
        )
    return darknet.read_detector(Path(path)) if path.suffix.lower() == ".weights" else _read(path)


def save_model(model: Model, path: epath.PathLike, backbone_source: str | None = None) -> None:
    """Write a model. With `backbone_source`, only its head, in float16, and that reference."""
    spec = model.architecture.spec
    description: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "architecture": dataclasses.asdict(model.architecture),
        "classes": model.classes,
        "preprocessing": {
            "resize": "stretch",
            "scale": 1 / 255,
            "mean": spec.mean,
            "std": spec.std,
        },
        "threshold": model.threshold,
        "validation_map": model.validation_map,
        "precision": model.precision,
    }
    weights = {name: np.ascontiguousarray(value) for name, value in model.weights.items()}
    if backbone_source:
        checksum = _checksum(pretrained.locate(backbone_source))
        description["backbone"] = {"source": backbone_source, "sha256": checksum}
        weights = {k: v.astype(np.float16) for k, v in weights.items() if not in_backbone(k)}
    with replacing(path) as unfinished:
        unfinished.write_bytes(safetensors.numpy.save(weights, {_KEY: json.dumps(description)}))


def _read(path: epath.Path) -> Model:
    content = path.read_bytes()
    try:
        weights = safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is cut short, or is not a model file ({error})") from error
    # safetensors gives metadata only for local paths. It is the JSON after an 8-byte length.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if _KEY not in (header.get("__metadata__") or {}):
        raise UserError(
            f"{path} holds weights, but not a model of this project. If it is a pretrained "
            "backbone, train with --config.backbone.weights=FILE."
        )
    try:
        description = json.loads(header["__metadata__"][_KEY])
        if description["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"it has format version {description['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}; upgrade yolov1-jax"
            )
        model = Model(
            fields.replace_fields(Architecture(), fields.flatten(description["architecture"])),
            tuple(description["classes"]),
            {name: value.astype(np.float32, copy=False) for name, value in weights.items()},
            description["threshold"],
            description["validation_map"],
            description["precision"],
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} has a damaged description ({error!r})") from error
    if "backbone" in description:
        file = _verified_backbone(description["backbone"], path)
        model.weights.update(pretrained.read_backbone(model.architecture.backbone, file))
    return model


def _verified_backbone(reference: dict[str, str], model_path: epath.Path) -> Path:
    file = pretrained.locate(reference["source"])
    if _checksum(file) != reference["sha256"]:
        raise UserError(
            f"{file} is not the backbone that {model_path} was trained on, whose SHA-256 is "
            f"{reference['sha256']}; delete it and fetch {reference['source']} again"
        )
    return file


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
