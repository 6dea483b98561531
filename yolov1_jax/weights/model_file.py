"""`model.safetensors`: a model's weights, with everything that is needed to use them."""

import dataclasses
import hashlib
import json
import logging
import os
import typing
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from yolov1_jax.backends import Precision
from yolov1_jax.config import flatten_fields, replace_fields
from yolov1_jax.errors import UserError, require_choice
from yolov1_jax.models.network import Architecture, Network
from yolov1_jax.runtime.storage import replacing
from yolov1_jax.weights import darknet, pretrained
from yolov1_jax.weights.model import (
    Model,
    Weights,
    backbone_of,
    flatten,
    in_backbone,
    require_shapes,
)

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
BUNDLED = Path(__file__).parent.parent / "bundled"
_KEY = "yolov1_jax"
_LONGEST_HEADER = 100_000_000  # safetensors' own limit


def load_model(source: str | os.PathLike[str]) -> Model:
    """Open a bundled model by name, a run folder, a model file or a Darknet `.weights` file."""
    bundled = {file.stem: file for file in BUNDLED.glob("*.safetensors")}
    path = epath.Path(os.path.expanduser(source))
    if path.is_dir() and (path / MODEL_FILE).exists():
        path /= MODEL_FILE
    elif source in bundled:
        # It has seen none of the user's folders, so no earlier split of theirs concerns it.
        model = _read(epath.Path(bundled[str(source)]))
        return dataclasses.replace(model, split_version=Model.split_version)
    elif path.is_dir():
        raise UserError(f"{path} has no {MODEL_FILE} yet; run its training to the end")
    elif not path.exists():
        raise UserError(
            f"{source}: no such model. Give a run folder, a model file, a Darknet .weights file "
            f"or a bundled name ({', '.join(bundled)})."
        )
    return darknet.read_detector(Path(path)) if path.suffix.lower() == ".weights" else _read(path)


def save_model(model: Model, path: epath.PathLike, backbone_source: str | None = None) -> None:
    with replacing(path, durable=True) as unfinished:
        unfinished.write_bytes(model_bytes(model, backbone_source))


def model_bytes(model: Model, backbone_source: str | None = None) -> bytes:
    """A model's file. With `backbone_source`, only its head, in float16, and that reference."""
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
        "tile": model.tile,
        "split_version": model.split_version,
    }
    weights = {name: np.ascontiguousarray(value) for name, value in model.weights.items()}
    if backbone_source:
        file = pretrained.locate(backbone_source)
        if _holds_backbone_of(file, model):
            description["backbone"] = {
                "source": backbone_source,
                "revision": pretrained.hub_revision(file),
                "sha256": _sha256(file),
            }
            weights = {k: v.astype(np.float16) for k, v in weights.items() if not in_backbone(k)}
        else:
            logger.info("The backbone differs from %s, so the file holds it.", backbone_source)
    description["crc32"] = _crc32(weights)
    return safetensors.numpy.save(weights, {_KEY: json.dumps(description)})


def _holds_backbone_of(file: Path, model: Model) -> bool:
    """False for a backbone that was fine-tuned, or that its file holds only a part of."""
    theirs = pretrained.read_backbone(model.architecture.backbone, file)
    ours = backbone_of(model.weights)
    return all(np.array_equal(value, theirs.get(name, ())) for name, value in ours.items())


def _read(path: epath.Path) -> Model:
    description, weights = _parse(path)
    try:
        model = _described_model(description, weights)
        _require_fit(model, head_only="backbone" in description)
        if description["crc32"] != _crc32(weights):
            raise UserError("its weights are damaged; copy or download it again")
        if "backbone" in description:
            file = _verified_backbone(description["backbone"])
            model.weights.update(pretrained.read_backbone(model.architecture.backbone, file))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} has a damaged description ({error!r})") from error
    return model


def _parse(path: epath.Path) -> tuple[Any, Weights]:
    content = path.read_bytes()
    try:
        # safetensors gives metadata only for local paths. It is the JSON after an 8-byte length.
        length = min(int.from_bytes(content[:8], "little"), _LONGEST_HEADER)
        metadata = dict(json.loads(content[8 : 8 + length])).get("__metadata__") or {}
        if _KEY in metadata:
            return json.loads(metadata[_KEY]), safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut short or damaged, or is not a model file") from error
    raise UserError(
        f"{path} holds weights, but not a model of this project. If it is a pretrained "
        "backbone, train with --config.backbone.weights=FILE."
    )


def _described_model(description: dict[str, Any], weights: Weights) -> Model:
    if description["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"it has format version {description['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}; upgrade yolov1-jax"
        )
    require_choice("precision", description["precision"], typing.get_args(Precision))
    return Model(
        replace_fields(Architecture(), flatten_fields(description["architecture"])),
        tuple(map(str, description["classes"])),
        {name: value.astype(np.float32, copy=False) for name, value in weights.items()},
        float(description["threshold"]),
        description["validation_map"],
        description["precision"],
        int(description.get("tile", 0)),
        int(description.get("split_version", 1)),
    )


def _require_fit(model: Model, head_only: bool) -> None:
    """Refuse a file that contradicts itself, which would fail later inside the network."""
    architecture = model.architecture
    if len(model.classes) != architecture.grid.classes:
        raise UserError(
            f"it names {len(model.classes)} classes, but its grid has {architecture.grid.classes}"
        )
    # Packed features skip the backbone, which takes far longer to trace than the head.
    shape = (architecture.packed_bytes,) if head_only else architecture.image_shape
    inputs = jax.ShapeDtypeStruct((1, *shape), np.uint8)
    variables = jax.eval_shape(lambda x: Network(architecture).init(jax.random.key(0), x), inputs)
    expected = flatten(variables)
    require_shapes(model.weights, expected, "it")
    if extra := model.weights.keys() - expected.keys():
        raise UserError(f"it does not fit the network, which has no {min(extra)}")


def _crc32(weights: Weights) -> int:
    checksum = 0
    for name in sorted(weights):
        checksum = zlib.crc32(weights[name], checksum)
    return checksum


def _verified_backbone(reference: dict[str, str]) -> Path:
    # The recorded commit still has the right bytes after the repository has moved on.
    for revision in (None, reference.get("revision")):
        file = pretrained.locate(reference["source"], revision)
        if _sha256(file) == reference["sha256"]:
            return file
    # The hub's file is a link. Deleting only that would bring the same bytes back.
    raise UserError(
        f"{file.resolve()} is not the backbone that it was trained on, whose SHA-256 is "
        f"{reference['sha256']}; delete that file and fetch {reference['source']} again"
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
