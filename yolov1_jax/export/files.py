"""Exporting a stored model to a file."""

import importlib.util
import logging
import os
from pathlib import Path

from yolov1_jax.data.load import load_for_model
from yolov1_jax.data.spec import Spec
from yolov1_jax.errors import UserError
from yolov1_jax.export.program import Program
from yolov1_jax.export.stablehlo import to_stablehlo
from yolov1_jax.inference.detector import is_onnx
from yolov1_jax.inference.engine import DISPLAY_IOU
from yolov1_jax.runtime.outputs import Outputs
from yolov1_jax.weights.model_file import MODEL_FILE, load_model

logger = logging.getLogger(__name__)


def export_model(
    source: str,
    out: Path,
    *,
    as_onnx: bool = True,
    threshold: float | None = None,
    iou: float = DISPLAY_IOU,
    int8_data: Spec | None = None,
    encoding: str | None = None,
    fixed_size: bool = False,
    nms: bool = True,
) -> None:
    """Write the model at `source` as ONNX, with the options of `to_onnx`, or as StableHLO."""
    _refuse_mistakes(source, out, as_onnx)
    outputs, sources = Outputs(out.parent, "export"), [_identity(source)]
    outputs.require_replaceable(out.name, sources)
    model = load_model(source)
    program = Program(model, model.threshold if threshold is None else threshold, iou)
    if as_onnx:
        from yolov1_jax.export.onnx_file import to_onnx

        dataset = None
        if int8_data:
            dataset = load_for_model(int8_data, "train", model.split_version, encoding)
        content = to_onnx(program, dataset, fixed_size or not nms, nms)
    else:
        content = to_stablehlo(program)
    with outputs.writing(out.name, sources) as unfinished:
        unfinished.write_bytes(content)
    scores = f"scores above {program.threshold:.3g}" if nms else "all scores"
    logger.info("Wrote %s (%.1f MB), for %s.", out, len(content) / 1e6, scores)
    if model.tile:
        logger.warning(
            "The model is for tiles of %d pixels, and the file itself does not tile. %s",
            model.tile,
            "`Detector`, `predict` and `eval` tile for it; elsewhere, give it such tiles."
            if as_onnx and nms
            else "Give it such tiles.",
        )


def _identity(source: str) -> str:
    """The same for every way to name one model."""
    path = os.path.expanduser(source)
    files = (file for file in (os.path.join(path, MODEL_FILE), path) if os.path.isfile(file))
    return next(map(os.path.realpath, files), source)


def _refuse_mistakes(source: str, out: Path, as_onnx: bool) -> None:
    if is_onnx(source):
        raise UserError(f"--model {source} is an export already. Give the model that it came from.")
    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Name a file, such as {out / 'model.onnx'}.")
    if out.suffix.lower() in (".safetensors", ".weights"):
        raise UserError(
            f"--out {out} is the name of trained weights. End it in .onnx or .stablehlo."
        )
    if as_onnx and not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"])):
        raise UserError("ONNX export needs the onnx extra: pip install 'yolov1-jax[onnx]'")
