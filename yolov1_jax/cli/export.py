"""`yolov1 export`: write a model as ONNX or StableHLO."""

import argparse
from pathlib import Path

from yolov1_jax.cli.data_option import add_data_option
from yolov1_jax.errors import UserError
from yolov1_jax.export.files import export_model
from yolov1_jax.inference.engine import DISPLAY_IOU
from yolov1_jax.runtime.process import prepare_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a bundled name such as voc, a run folder or a model file")
    add("--format", choices=["onnx", "stablehlo"], help="default: by the suffix of --out, or onnx")
    add("--out", required=True, type=Path, metavar="FILE", help="such as model.onnx")
    add("--threshold", type=float, help="the score to exceed (default: the model's own)")
    add("--iou", type=float, default=DISPLAY_IOU, help="for suppression (default: %(default)s)")
    add("--fixed-size", action="store_true", help="ONNX for batches of the network's own size")
    add("--no-nms", action="store_true", help="as --fixed-size, but give every box and score")
    add("--int8", action="store_true", help="quantise an ONNX network; needs --data")
    add_data_option(parser, "the dataset whose training images calibrate --int8")
    add("--encoding", help="of annotation files that are not UTF-8, such as gbk")


def run(args: argparse.Namespace) -> int:
    out = args.out.expanduser()
    as_onnx = args.format == "onnx" if args.format else out.suffix.lower() != ".stablehlo"
    if not as_onnx and (args.int8 or args.fixed_size or args.no_nms):
        raise UserError("--int8, --fixed-size and --no-nms are only for ONNX. Use --format onnx.")
    if args.int8 != bool(args.data):
        raise UserError("--int8 and --data go together: the data's images calibrate the int8.")
    prepare_process()
    export_model(
        args.model,
        out,
        as_onnx=as_onnx,
        threshold=args.threshold,
        iou=args.iou,
        int8_data=args.data,
        encoding=args.encoding,
        fixed_size=args.fixed_size,
        nms=not args.no_nms,
    )
    return 0
