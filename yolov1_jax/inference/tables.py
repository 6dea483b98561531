"""Formats with one file for all results. Each is a context that takes one result at a time."""

import csv
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TextIO, TypeAlias

from yolov1_jax.inference.results import Result, to_json

Write: TypeAlias = Callable[[Result], object]
_FORMULA_STARTS = ("=", "+", "-", "@")


class Columns(NamedTuple):
    classes: Sequence[str]  # the model's
    reported: Sequence[str]  # those of them that were asked for
    places: Sequence[str]  # of page, frame and time, those that any source has


@contextmanager
def _json(file: TextIO, _: Columns) -> Iterator[Write]:
    items = _JsonList(file)
    yield lambda result: items.add(result.json_line())
    items.close()


@contextmanager
def _csv(file: TextIO, columns: Columns) -> Iterator[Write]:
    def write(result: Result) -> None:
        path, place = result.source.path, result.place
        for box, _, name, score in result.objects():
            add_row([path, place.get("frame"), name, score, *box, *map(place.get, last)])

    last = [name for name in columns.places if name != "frame"]
    head = ["image", "frame", "label", "score", "xmin", "ymin", "xmax", "ymax", *last]
    add_row = _spreadsheet(file, head)
    yield write


@contextmanager
def _counts(file: TextIO, columns: Columns) -> Iterator[Write]:
    def write(result: Result) -> None:
        counts = Counter(name for _, _, name, _ in result.objects())
        place = map(result.place.get, columns.places)
        add_row([result.source.path, *place, *(counts[name] for name in columns.reported)])

    first = ["image", *columns.places]
    names = [f"{name} (class)" if name in first else name for name in columns.reported]
    add_row = _spreadsheet(file, first + names)
    yield write


@contextmanager
def _coco(file: TextIO, columns: Columns) -> Iterator[Write]:
    def write(result: Result) -> None:
        width, height = result.found.size
        image = {"id": images.length + 1, "file_name": result.file_name}
        images.add(to_json(image | {"width": width, "height": height} | result.place))
        for (left, top, right, bottom), label, _, score in result.objects():
            box = [left, top, round(right - left, 2), round(bottom - top, 2)]
            ids = {"id": objects.length + 1, "image_id": images.length, "category_id": label + 1}
            shape = {"bbox": box, "area": round(box[2] * box[3], 2), "segmentation": []}
            objects.add(to_json(ids | shape | {"iscrowd": 0, "score": score}))

    categories = [{"id": number, "name": name} for number, name in enumerate(columns.classes, 1)]
    file.write(f'{{"info": {{}}, "licenses": [], "categories": {to_json(categories)},\n"images": ')
    # The two lists grow together, so the second waits on disk.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        images, objects = _JsonList(file), _JsonList(waiting)
        yield write
        images.close()
        objects.close()
        file.write(', "annotations": ')
        waiting.seek(0)
        shutil.copyfileobj(waiting, file)
        file.write("}\n")


@contextmanager
def _voc_list(file: TextIO, _: Columns) -> Iterator[Write]:
    yield lambda result: file.write(f"{result.stem}\n")


TABLES: dict[str, tuple[str, Callable[[TextIO, Columns], AbstractContextManager[Write]]]] = {
    "json": ("predictions.json", _json),
    "csv": ("predictions.csv", _csv),
    "counts": ("counts.csv", _counts),
    "coco": ("coco.json", _coco),
    "voc": ("ImageSets/Main/default.txt", _voc_list),
}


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


def _spreadsheet(file: TextIO, head: Sequence[str]) -> Callable[[Sequence[object]], None]:
    """Starts a CSV file, and gives the function that adds a row."""

    def add_row(cells: Sequence[object]) -> None:
        table.writerow(map(_as_text, cells))

    file.write("\ufeff")  # Excel reads UTF-8 only after a byte order mark
    table = csv.writer(file)
    add_row(head)
    return add_row


def _as_text(cell: object) -> object:
    """An apostrophe stops a spreadsheet from running the cell as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
