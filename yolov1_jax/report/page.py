"""One self-contained page that explains a model, and its numbers as JSON."""

import json
from collections.abc import Collection, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from etils import epath

from yolov1_jax.data.records import Dataset
from yolov1_jax.drawing import label_colour
from yolov1_jax.metrics import Found
from yolov1_jax.report import pictures
from yolov1_jax.report.charts import training_charts
from yolov1_jax.report.summary import Scored, finite_history, summarise
from yolov1_jax.storage import replacing

if TYPE_CHECKING:
    from yolov1_jax.detector import Detector

_MOST_CONFUSION_CLASSES = 30


def write_report(
    folder: epath.Path,
    *,
    dataset: Dataset,
    split: str,
    found: Found,
    history: Sequence[dict] = (),
    detector: "Detector | None" = None,
    left_out: Collection[str] = (),
) -> None:
    """Write report.html and report.json.

    `history` holds the rows of metrics.jsonl, `detector` adds a picture of the grid, and
    `left_out` names the classes that are not scored.
    """
    scored = Scored.of(dataset, split, found, left_out)
    summary = {**summarise(scored), "left_out": list(left_out), "history": finite_history(history)}
    page = _template().render(
        summary,
        charts=training_charts(summary["history"]),
        matrix=_confusion_table(dataset.classes, np.array(summary["confusion"])),
        picture_of=lambda mistake: pictures.mistake_picture(scored, mistake),
        grid=None if detector is None else pictures.grid_pictures(scored, detector),
        colours={
            "mistake": label_colour(pictures.MISTAKE),
            "labelled": label_colour(pictures.OBJECT),
            "detected": label_colour(pictures.DETECTION),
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
    source = resources.files("yolov1_jax.report").joinpath("page.html.jinja")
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
