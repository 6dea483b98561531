"""`yolov1 export`: write a model as ONNX or StableHLO."""

import argparse
import importlib.util
import logging
from pathlib import Path

from yolov1_jax.cli.data_option import add_data_option
from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError
from yolov1_jax.export.program import Program
from yolov1_jax.export.stablehlo import to_stablehlo
from yolov1_jax.inference.engine import DISPLAY_IOU
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.storage import replacing
from yolov1_jax.weights.model_file import load_model

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a bundled name such as voc, a run folder or a model file")
    add("--format", choices=["onnx", "stablehlo"], help="default: by the suffix of --out, or onnx")
    add("--out", required=True, type=Path, metavar="FILE", help="such as model.onnx")
    add("--threshold", type=float, help="the score to exceed (default: the model's own)")
    add("--iou", type=float, default=DISPLAY_IOU, help="for suppression (default: %(default)s)")
    add("--int8", action="store_true", help="quantise an ONNX network; needs --data")
    add_data_option(parser, "the dataset whose training images calibrate --int8")
    add("--encoding", help="of annotation files that are not UTF-8, such as gbk")


def run(args: argparse.Namespace) -> int:
    out = args.out.expanduser()
    as_onnx = args.format == "onnx" if args.format else out.suffix.lower() != ".stablehlo"
    _refuse_mistakes(args, out, as_onnx)
    parallel.start()
    model = load_model(args.model)
    threshold = model.threshold if args.threshold is None else args.threshold
    program = Program(model, threshold, args.iou)
    if as_onnx:
        from yolov1_jax.export.onnx_file import to_onnx

        dataset = load_dataset(args.data, encoding=args.encoding) if args.int8 else None
        content = to_onnx(program, dataset)
    else:
        content = to_stablehlo(program)
    with replacing(out) as unfinished:
        unfinished.write_bytes(content)
    logger.info("Wrote %s (%.1f MB), for scores above %.3g.", out, len(content) / 1e6, threshold)
    return 0


def _refuse_mistakes(args: argparse.Namespace, out: Path, as_onnx: bool) -> None:
    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Name a file, such as {out / 'model.onnx'}.")
    source = Path(args.model).expanduser()
    is_source = out.exists() and source.exists() and out.samefile(source)
    if is_source or out.suffix.lower() in (".safetensors", ".weights"):
        raise UserError(
            f"--out {out} is the name of trained weights. End it in .onnx or .stablehlo."
        )
    if args.int8 and not as_onnx:
        raise UserError("--int8 is only for ONNX. Use --format onnx.")
    if args.int8 != bool(args.data):
        raise UserError("--int8 and --data go together: the data's images calibrate the int8.")
    if as_onnx and not all(map(importlib.util.find_spec, ["jax2onnx", "onnxruntime"])):
        raise UserError("ONNX export needs the onnx extra: pip install 'yolov1-jax[onnx]'")
