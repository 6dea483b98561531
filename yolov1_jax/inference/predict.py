"""`predict`: from what a user names to printed results and files."""

import contextlib
import logging
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from yolov1_jax.errors import UserError, require_choice
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.image_files import IMAGE_FILES, class_lists
from yolov1_jax.inference.job import GrowingFile, Job
from yolov1_jax.inference.results import Result
from yolov1_jax.inference.sources import Source, find_sources
from yolov1_jax.inference.tables import TABLES, Columns
from yolov1_jax.runtime.interrupts import Interrupted, deferred_signals

logger = logging.getLogger(__name__)
FORMATS = tuple(TABLES | IMAGE_FILES)
Name = str | os.PathLike[str]


class Summary(NamedTuple):
    images: int  # with a result, pages and frames included
    errors: list[str]  # for each source that could not be read and file that could not be written


def predict(
    model: Detector | Name,
    sources: Name | Iterable[Name],
    out: Name | None = None,
    *,
    formats: str | Iterable[str] = (),
    images: bool = True,
    threshold: float | None = None,
    iou: float | None = None,
    classes: str | Iterable[str] | None = None,
    tile: int | None = None,
    on_result: Callable[[Result], object] | None = None,
) -> Summary:
    """Do what `yolov1 predict` does. The arguments are its options.

    Args:
      images: whether to write annotated images and video into `out`.
      on_result: called for each image, page or frame, in order.

    Raises:
      UserError: before any work, for a wrong setting or a file that must not be replaced.
      Interrupted: after Ctrl-C or SIGTERM, once every file is closed.
    """
    formats = _split(formats)
    for name in formats:
        require_choice("--format", name, FORMATS)
    if formats and not out:
        raise UserError("--format needs --out, the folder to write to. To print JSON, use --json.")
    folder = None
    if out:
        from yolov1_jax.inference.out_folder import OutFolder  # slow to import, for etils

        folder = OutFolder(out, formats, images)
    words = [
        os.fspath(s) for s in ([sources] if isinstance(sources, str | os.PathLike) else sources)
    ]
    found, missing = find_sources(words, folder.holds_result if folder else lambda _: False)
    if not found:
        raise UserError("\n".join(map(str, missing)) or "There are no sources to predict on.")
    if folder:
        folder.require_replaceable(found)

    detector = model if isinstance(model, Detector) else Detector.load(model)
    names = None if classes is None else _split(classes, detector.classes)
    settings: dict[str, Any] = {"threshold": threshold, "iou": iou, "classes": names, "tile": tile}
    detector([], **settings)  # refuses wrong settings before any file is written

    with deferred_signals() as received, contextlib.ExitStack() as closing:
        job = Job(detector, settings, folder, received)
        for file in _shared_files(job, formats, found):
            closing.callback(file.close)  # whatever ends the job, what is finished is kept
            job.listeners.append(file.add)
        job.listeners += [on_result] if on_result else []
        for error in missing:
            job.fail(error)
        try:
            job.run(found)
        except KeyboardInterrupt:
            received.append(signal.SIGINT)
    if job.errors:
        logger.error("Did %s image(s), with %d error(s) above.", f"{job.done:,}", len(job.errors))
    elif folder and job.done and (images or formats):
        logger.info("Wrote the results of %s image(s) to %s.", f"{job.done:,}", folder.path)
    if received:
        raise Interrupted(received[0])
    return Summary(job.done, job.errors)


def _shared_files(
    job: Job, formats: Sequence[str], sources: Sequence[Source]
) -> list[GrowingFile[Result]]:
    """The files that all results share. A job without a result writes none."""
    if not (out := job.out):
        return []
    classes = job.detector.classes
    reported = [name for name in classes if name in (job.settings["classes"] or classes)]
    places = ["page"] * any(source.kind == "document" for source in sources)
    places += ["frame", "time"] * any(source.has_frames for source in sources)
    columns = Columns(classes, reported, places)
    lists = [out.class_list(*file, sources) for file in class_lists(formats, classes).items()]
    tables = [out.writing_table(table, columns, job.read) for table in out.tables]
    return [GrowingFile(file, job.fail) for file in lists + tables]


def _split(values: str | Iterable[str], whole: Sequence[str] = ()) -> list[str]:
    """The items of one or more lists with commas. The names in `whole` may hold commas."""
    values = [values] if isinstance(values, str) else values
    lists = ([value] if value in whole else map(str.strip, value.split(",")) for value in values)
    return list(dict.fromkeys(item for items in lists for item in items))
