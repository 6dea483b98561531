"""Detections as text. Each writer is a context that takes one result at a time."""

import csv
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO, TypeAlias

from yolov1_jax.inference.out_folder import OutFolder
from yolov1_jax.inference.sources import Source
from yolov1_jax.runtime.storage import replacing

if TYPE_CHECKING:
    from yolov1_jax.inference.detections import Detections

# The file that each format writes. YOLO also has one for each image.
FILES = {
    "json": "predictions.json",
    "csv": "predictions.csv",
    "coco": "coco.json",
    "yolo": "classes.txt",
}
_FORMULA_STARTS = ("=", "+", "-", "@")


class Result(NamedTuple):
    source: Source
    frame: int | None  # from 0, in a video or from a camera
    found: "Detections"

    @property
    def frame_field(self) -> dict[str, int]:
        return {} if self.frame is None else {"frame": self.frame}

    def objects(self) -> Iterator[tuple[list[float], int, str, float]]:
        """Each detection's box, label, name and score, rounded to the digits that matter."""
        found = self.found
        boxes, scores = found.boxes.astype(float).round(2), found.scores.astype(float).round(4)
        return zip(boxes.tolist(), found.labels.tolist(), found.names, scores.tolist(), strict=True)


Write: TypeAlias = Callable[[Result], object]


def json_line(result: Result) -> str:
    objects = [{"box": b, "label": name, "score": s} for b, _, name, s in result.objects()]
    return _json({"image": result.source.path, **result.frame_field, "detections": objects})


def plain_line(result: Result) -> str:
    frame = "" if result.frame is None else f", frame {result.frame}"
    objects = [f"{name} {s:.2f} {list(map(round, b))}" for b, _, name, s in result.objects()]
    return f"{result.source.path}{frame}: {', '.join(objects) or 'nothing found'}"


def yolo_file(source: Source, frame: int | None = None) -> str:
    name = source.name if frame is None else f"{source.name}.mp4/{frame:06}"
    return f"labels/{name}.txt"


@contextmanager
def _write_json(out: OutFolder, classes: Sequence[str]) -> Iterator[Write]:
    with _text_file(out, FILES["json"]) as file:
        items = _JsonList(file)
        yield lambda result: items.add(json_line(result))
        items.close()


@contextmanager
def _write_csv(out: OutFolder, classes: Sequence[str]) -> Iterator[Write]:
    # Excel reads UTF-8 only after a byte order mark.
    with _text_file(out, FILES["csv"], "utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(["image", "frame", "label", "score", "xmin", "ymin", "xmax", "ymax"])
        yield lambda result: table.writerows(
            [_as_text(result.source.path), result.frame, _as_text(name), score, *box]
            for box, _, name, score in result.objects()
        )


@contextmanager
def _write_coco(out: OutFolder, classes: Sequence[str]) -> Iterator[Write]:
    def write(result: Result) -> None:
        width, height = result.found.size
        image = {"id": images.length + 1, "file_name": result.source.relative}
        images.add(_json(image | {"width": width, "height": height} | result.frame_field))
        for (left, top, right, bottom), label, _, score in result.objects():
            box = [left, top, round(right - left, 2), round(bottom - top, 2)]
            ids = {"id": objects.length + 1, "image_id": images.length, "category_id": label + 1}
            rest = {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0, "score": score}
            objects.add(_json(ids | rest))

    # The two lists grow together, so the second waits on disk.
    with _text_file(out, FILES["coco"]) as file, tempfile.TemporaryFile("w+") as waiting:
        categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
        file.write(f'{{"info": {{}}, "categories": {_json(categories)},\n"images": ')
        images, objects = _JsonList(file), _JsonList(waiting)
        yield write
        images.close()
        objects.close()
        file.write(', "annotations": ')
        waiting.seek(0)
        shutil.copyfileobj(waiting, file)
        file.write("}\n")


@contextmanager
def _write_yolo(out: OutFolder, classes: Sequence[str]) -> Iterator[Write]:
    def write(result: Result) -> None:
        found = result.found
        starts, ends = found.boxes[:, :2] / found.size, found.boxes[:, 2:] / found.size
        rows = zip(found.labels, (starts + ends) / 2, ends - starts, strict=True)
        with _text_file(out, yolo_file(result.source, result.frame)) as file:
            for label, (x, y), (width, height) in rows:
                file.write(f"{label} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")

    with _text_file(out, FILES["yolo"]) as names:
        names.writelines(f"{name}\n" for name in classes)
    yield write


WRITERS = {"json": _write_json, "csv": _write_csv, "coco": _write_coco, "yolo": _write_yolo}


class _JsonList:
    """A JSON list that is written an item at a time."""

    def __init__(self, file: TextIO) -> None:
        self._file, self.length = file, 0
        file.write("[")

    def add(self, item: str) -> None:
        self._file.write(f"{',' if self.length else ''}\n{item}")
        self.length += 1

    def close(self) -> None:
        self._file.write("\n]\n")


@contextmanager
def _text_file(out: OutFolder, name: str, encoding: str = "utf-8") -> Iterator[TextIO]:
    # A file's name may be in no known encoding. Its escapes are also JSON's.
    with (
        replacing(out.claim(name)) as unfinished,
        open(unfinished, "w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        yield file


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_text(cell: str) -> str:
    """An apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
