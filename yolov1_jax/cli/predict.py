"""`yolov1 predict`: find objects in images, documents, video, a camera or a stream."""

import argparse
import io
import sys
from pathlib import Path

from yolov1_jax.inference.detector import is_onnx
from yolov1_jax.inference.predict import FORMATS, predict
from yolov1_jax.inference.results import Result
from yolov1_jax.inference.sources import without_password
from yolov1_jax.runtime import heap
from yolov1_jax.runtime.interrupts import Interrupted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, refuse = parser.add_argument, parser.error
    # Its messages repeat what was typed.
    parser.error = lambda message: refuse(" ".join(map(without_password, message.split(" "))))  # type: ignore[method-assign]
    sources = "image, PDF, video, folder, glob, camera (0), or rtsp:// or http:// stream"
    add("sources", nargs="+", metavar="SOURCE", help=sources)
    add("--model", required=True, help="a bundled name, a run folder, a model file or an .onnx")
    add("--out", type=Path, metavar="DIR", help="write annotated images and video here")
    add("--format", action="append", default=[], help=f"also write any of {','.join(FORMATS)}")
    add("--no-images", dest="images", action="store_false", help="write only what --format names")
    add("--no-pictures", dest="images", action="store_false", help=argparse.SUPPRESS)
    add("--json", action="store_true", help="print a line of JSON for each image, page or frame")
    add("--threshold", type=float, help="the score to exceed (default: the model's own)")
    add(
        "--iou", type=float, help="the overlap above which only the better box stays (default: 0.4)"
    )
    add("--classes", action="append", metavar="NAMES", help="report only these, as in cat,dog")
    add("--tile", type=int, metavar="PIXELS", help="also look at overlapping squares of this size")


def run(args: argparse.Namespace) -> int:
    if is_onnx(args.model):
        heap.keep_freed_memory()
    else:
        from yolov1_jax.runtime.process import prepare_process  # which imports JAX

        prepare_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    line = Result.json_line if args.json else Result.plain_line
    try:
        summary = predict(
            args.model,
            args.sources,
            args.out,
            formats=args.format,
            images=args.images,
            threshold=args.threshold,
            iou=args.iou,
            classes=args.classes,
            tile=args.tile,
            on_result=lambda result: print(line(result), flush=True),
        )
    except Interrupted as stop:
        return 128 + stop.signal_number
    return int(bool(summary.errors))
