"""One self-contained page that explains a model, and its numbers as JSON."""

import json
from collections.abc import Collection, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from yolov1_jax.evaluation.report import gallery
from yolov1_jax.evaluation.report.charts import training_charts
from yolov1_jax.evaluation.report.summary import finite_history, summarise
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.drawing import label_colour
from yolov1_jax.inference.speed import Speed, measure_speed
from yolov1_jax.runtime.outputs import Outputs

if TYPE_CHECKING:
    from yolov1_jax.config import Config

REPORT_FILES = ("report.json", "report.html")
_MOST_CONFUSION_CLASSES = 30


def write_report(
    outputs: Outputs,
    scores: Scores,
    *,
    sources: Collection[str] = (),
    detector: Detector | None = None,
    speed: Speed | None = None,
    config: "Config | None" = None,
    history: Sequence[dict] = (),
) -> None:
    """Write `REPORT_FILES`, as made from `sources`.

    `config` and `history`, the rows of metrics.jsonl, are those of the detector's run. Its
    `speed` is measured here unless it is given.
    """
    if detector and not speed and (image := scores.records[0].image):
        speed = measure_speed(detector, image)
    summary: dict[str, Any] = summarise(scores) | {
        "recipe": detector and _recipe(detector, config),
        "speed": speed and speed._asdict(),
        "history": finite_history(history),
    }
    page = _template().render(
        summary,
        speed=speed,
        charts=training_charts(summary["history"]),
        matrix=_confusion_table(scores.dataset.classes, np.array(summary["confusion"])),
        images_of=lambda mistake: gallery.mistake_images(scores, mistake),
        grid=None
        if detector is None or detector.is_exported
        else gallery.grid_images(scores, detector),
        colours={
            "mistake": label_colour(gallery.MISTAKE),
            "labelled": label_colour(gallery.OBJECT),
            "detected": label_colour(gallery.DETECTION),
        },
    )
    numbers = json.dumps(summary, ensure_ascii=False, allow_nan=False)
    for name, text in zip(REPORT_FILES, (numbers, page), strict=True):
        with outputs.writing(name, sources) as file:
            file.write_bytes(f"{text}\n".encode(errors="backslashreplace"))


def _recipe(detector: Detector, config: "Config | None") -> dict[str, Any]:
    """None for what is not known: only a run records how it was trained."""
    architecture = None if detector.is_exported else detector.model.architecture
    return {
        "backbone": architecture and architecture.backbone,
        "image_size": detector.image_size,
        "grid": architecture and architecture.grid.size,
        "tile": detector.tile,
        "frozen": config and config.backbone.frozen,
        "epochs": config and config.epochs,
        "data": config and config.data,
        "train_split": config and config.train_split,
    }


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
