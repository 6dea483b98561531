"""`yolov1 predict`: find objects in images, video or a camera."""

import argparse
import contextlib
import io
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from yolov1_jax.errors import UserError, require_choice
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.engine import DISPLAY_IOU
from yolov1_jax.inference.job import Job, output_names
from yolov1_jax.inference.out_folder import OutFolder
from yolov1_jax.inference.sources import find_sources
from yolov1_jax.inference.writers import WRITERS, Write, json_line, plain_line
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.interrupts import deferred_signals

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="image, video, folder, glob or camera (0)")
    add("--model", required=True, help="a bundled name such as voc, a run folder or a model file")
    add("--out", type=Path, metavar="DIR", help="write annotated images and video here")
    add("--format", action="append", default=[], help=f"also write any of {','.join(WRITERS)}")
    add("--no-pictures", action="store_true", help="write only the files of --format")
    add("--json", action="store_true", help="print a line of JSON for each image or frame")
    add("--threshold", type=float, help="the score to exceed (default: the model's own)")
    add("--iou", type=float, default=DISPLAY_IOU, help="for suppression (default: %(default)s)")
    add("--classes", action="append", metavar="NAMES", help="report only these, as in cat,dog")


def run(args: argparse.Namespace) -> int:
    formats = _split(args.format)
    for name in formats:
        require_choice("--format", name, tuple(WRITERS))
    if formats and not args.out:
        raise UserError("--format needs --out, the folder to write to. To print JSON, use --json.")
    out = OutFolder(args.out) if args.out else None
    sources, missing = find_sources(args.sources, out.holds_result if out else lambda _: False)
    if not sources:
        raise UserError("\n".join(map(str, missing)))
    if out:
        out.check(output_names(sources, formats, not args.no_pictures), (s.path for s in sources))

    parallel.start()
    detector = Detector.load(args.model)
    classes = args.classes and _split(args.classes, detector.classes)
    settings = {"threshold": args.threshold, "iou": args.iou, "classes": classes}
    detector([], **settings)  # refuses wrong settings before any file is written

    with deferred_signals() as received, contextlib.ExitStack() as files:
        writers = [files.enter_context(WRITERS[f](out, detector.classes)) for f in formats if out]
        drawings = None if args.no_pictures else out
        job = Job(detector, settings, [*writers, _printer(args.json)], drawings, received)
        for error in missing:
            job.fail(error)
        try:
            job.run(sources)
        except KeyboardInterrupt:  # caught here, so that the files are closed whole and kept
            received.append(signal.SIGINT)
    if out and job.done:
        logger.info("Wrote the results of %s image(s) to %s.", f"{job.done:,}", out.path)
    if job.failed:
        logger.error("%d source(s) could not be read; each is named above.", job.failed)
    return 128 + received[0] if received else int(job.failed > 0)


def _split(values: list[str], whole: Sequence[str] = ()) -> list[str]:
    """The items of a repeated option with commas. The names in `whole` may hold commas."""
    lists = ([value] if value in whole else map(str.strip, value.split(",")) for value in values)
    return list(dict.fromkeys(item for items in lists for item in items))


def _printer(as_json: bool) -> Write:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    line = json_line if as_json else plain_line
    return lambda result: print(line(result), flush=True)
