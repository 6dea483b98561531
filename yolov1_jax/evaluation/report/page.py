"""One self-contained page that explains a model, and its numbers as JSON."""

import json
from collections.abc import Collection, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from etils import epath

from yolov1_jax.data.records import Dataset
from yolov1_jax.evaluation.metrics import DetectionTable
from yolov1_jax.evaluation.report import gallery
from yolov1_jax.evaluation.report.charts import training_charts
from yolov1_jax.evaluation.report.summary import Scored, finite_history, summarise
from yolov1_jax.inference.drawing import label_colour
from yolov1_jax.runtime.storage import replacing

if TYPE_CHECKING:
    from yolov1_jax.inference.detector import Detector

_MOST_CONFUSION_CLASSES = 30


def write_report(
    folder: epath.Path,
    *,
    dataset: Dataset,
    split: str,
    found: DetectionTable,
    history: Sequence[dict] = (),
    detector: "Detector | None" = None,
    left_out: Collection[str] = (),
) -> None:
    """Write report.html and report.json.

    `history` holds the rows of metrics.jsonl, `detector` adds an image of the grid, and
    `left_out` names the classes that are not scored.
    """
    scored = Scored.of(dataset, split, found, left_out)
    summary = {**summarise(scored), "left_out": list(left_out), "history": finite_history(history)}
    page = _template().render(
        summary,
        charts=training_charts(summary["history"]),
        matrix=_confusion_table(dataset.classes, np.array(summary["confusion"])),
        image_of=lambda mistake: gallery.mistake_image(scored, mistake),
        grid=None if detector is None else gallery.grid_images(scored, detector),
        colours={
            "mistake": label_colour(gallery.MISTAKE),
            "labelled": label_colour(gallery.OBJECT),
            "detected": label_colour(gallery.DETECTION),
        },
    )
    numbers = json.dumps(summary, ensure_ascii=False, allow_nan=False)
    for name, text in {"report.json": numbers, "report.html": page}.items():
        with replacing(folder / name) as file:
            file.write_bytes(f"{text}\n".encode(errors="backslashreplace"))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.filters["count"] = "{:,}".format
    source = resources.files("yolov1_jax.evaluation.report").joinpath("page.html.jinja")
    return environment.from_string(source.read_text(encoding="utf-8"))


def _confusion_table(classes: Sequence[str], matrix: np.ndarray) -> dict[str, Any]:
    """The busiest classes' rows and columns, and each count's share of its row."""
    activity = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    shown = np.sort(np.argsort(-activity, kind="stable")[:_MOST_CONFUSION_CLASSES])
    shown = shown[activity[shown] > 0]
    cells = np.ix_([*shown, -1], [*shown, -1])
    return {
        "names": [classes[label] for label in shown],
        "hidden": np.count_nonzero(activity) - len(shown),
        "counts": matrix[cells].tolist(),
        "shares": (matrix / matrix.sum(axis=1, keepdims=True).clip(1))[cells].round(2).tolist(),
    }
