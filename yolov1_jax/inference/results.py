"""What was found in one image, page or frame, and its line of output."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from yolov1_jax.data.images import ImageLike
from yolov1_jax.inference.detections import Detections
from yolov1_jax.inference.sources import Source


class Result(NamedTuple):
    source: Source
    number: int | None  # of a page, from 1, or of a frame, from 0
    time: float | None  # of a frame, in seconds
    image: ImageLike
    found: Detections

    @property
    def place(self) -> dict[str, Any]:
        """Where in its source: nothing, `page`, or `frame` and `time`."""
        if self.time is not None:
            return {"frame": self.number, "time": round(self.time, 4)}
        return {} if self.number is None else {"page": self.number}

    @property
    def stem(self) -> str:
        return self.source.stem(self.number)

    @property
    def file_name(self) -> str:
        """The image that a label file names: the source, or what `--format pages` writes."""
        return self.source.relative if self.number is None else f"{self.stem}.jpg"

    def objects(self) -> Iterator[tuple[list[float], int, str, float]]:
        """Each detection's box, label, name and score, rounded to the digits that matter."""
        found, labels = self.found, self.found.labels.tolist()
        boxes, scores = found.boxes.astype(float).round(2), found.scores.astype(float).round(4)
        names = [found.classes[label] for label in labels]
        return zip(boxes.tolist(), labels, names, scores.tolist(), strict=True)

    def json_line(self) -> str:
        objects = [{"box": b, "label": name, "score": s} for b, _, name, s in self.objects()]
        line = {"image": self.source.path, **self.place}
        if "page" in line:  # a PDF has no pixels of its own to read the boxes against
            line["width"], line["height"] = self.found.size
        return to_json(line | {"detections": objects})

    def plain_line(self) -> str:
        place = "" if self.number is None else f", {next(iter(self.place))} {self.number}"
        objects = [f"{name} {s:.2f} {list(map(round, b))}" for b, _, name, s in self.objects()]
        return f"{self.source.path}{place}: {', '.join(objects) or 'nothing found'}"


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
