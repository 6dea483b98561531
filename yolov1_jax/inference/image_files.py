"""Formats with files for each image, page or frame. Each gives their names and contents."""

import functools
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, get_args
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from yolov1_jax.data.images import read_image
from yolov1_jax.inference.results import Result
from yolov1_jax.inference.sources import Kind, Source, distinct_names, shortened

Files: TypeAlias = Iterator[tuple[str, bytes]]
_JPEG_QUALITY = 90
_NOT_IN_A_FILE_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff]")


def drawing_name(source: Source, number: int | None = None) -> str:
    if source.has_frames:
        return f"{source.name}.mp4"
    suffix = os.path.splitext(source.path)[1]
    is_kept = source.kind == "image" and suffix.lower() in (".jpg", ".jpeg", ".png")
    return source.stem(number) + (suffix if is_kept else ".jpg")


def _drawing(result: Result) -> Files:
    if not result.source.has_frames:
        name = drawing_name(result.source, result.number)
        yield name, _encoded(result.found.draw(), name)


def _pages(result: Result) -> Files:
    if result.number is not None:
        name = f"images/{result.file_name}"
        yield name, _encoded(Image.fromarray(read_image(result.image)[0]), name)


def _crops(result: Result) -> Files:
    if not len(result.found):
        return
    pixels, folders = read_image(result.image)[0], class_folders(result.found.classes)
    for number, (box, label, _, _) in enumerate(result.objects(), 1):
        left, top = np.floor(box[:2]).clip(0, np.subtract(result.found.size, 1)).astype(int)
        right, bottom = np.maximum(np.ceil(box[2:]).astype(int), (left + 1, top + 1))
        name = f"crops/{folders[label]}/{shortened(result.stem)}-{number}.jpg"
        yield name, _encoded(Image.fromarray(pixels[top:bottom, left:right]), name)


@functools.lru_cache(maxsize=4)
def class_folders(classes: tuple[str, ...]) -> list[str]:
    return distinct_names([shortened(_NOT_IN_A_FILE_NAME.sub("_", name)) for name in classes])


def _yolo(result: Result) -> Files:
    found = result.found
    starts, ends = found.boxes[:, :2] / found.size, found.boxes[:, 2:] / found.size
    rows = zip(found.labels, (starts + ends) / 2, ends - starts, strict=True)
    text = "".join(f"{label} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for label, (x, y), (w, h) in rows)
    yield f"labels/{result.stem}.txt", text.encode()


def _voc(result: Result) -> Files:
    def add(parent: ElementTree.Element, tag: str, **fields: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in fields.items():
            ElementTree.SubElement(element, name).text = _NOT_IN_XML.sub("?", str(value))
        return element

    width, height = result.found.size
    root = add(ElementTree.Element(""), "annotation", filename=result.file_name)
    add(root, "size", width=width, height=height, depth=3)
    for box, _, name, _ in result.objects():
        # VOC counts pixels from 1, and a box includes its last ones.
        left, top = min(round(box[0]) + 1, width), min(round(box[1]) + 1, height)
        right, bottom = max(round(box[2]), left), max(round(box[3]), top)
        element = add(root, "object", name=name, pose="Unspecified", truncated=0, difficult=0)
        add(element, "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
    ElementTree.indent(root)
    yield f"Annotations/{result.stem}.xml", ElementTree.tostring(root, "utf-8") + b"\n"


def _encoded(image: Image.Image, name: str) -> bytes:
    file = io.BytesIO()
    if name.lower().endswith(".png"):
        image.save(file, "PNG", compress_level=1)
    else:
        image.save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()


class Format(NamedTuple):
    files: Callable[[Result], Files]
    folder: str  # the start of their names, a pattern for `glob`
    ending: str  # what follows the stem, a regular expression
    kind: str = ""  # for the record of outputs
    sources: tuple[str, ...] = get_args(Kind)  # the kinds of source whose files are named so


DRAWINGS = Format(_drawing, "", r"\.jpg", "drawing", ("document",))
IMAGE_FILES = {
    "yolo": Format(_yolo, "labels/", r"\.txt"),
    "voc": Format(_voc, "Annotations/", r"\.xml"),
    "crops": Format(_crops, "crops/*/", r"-\d+\.jpg", "drawing"),  # no dataset should read them
    "pages": Format(_pages, "images/", r"\.jpg", "", ("document", "video", "camera", "stream")),
}


def class_lists(formats: Sequence[str], classes: Sequence[str]) -> dict[str, bytes]:
    """The files that tell a labelling tool the classes, and their contents."""
    lists = [
        ("yolo", "classes.txt", "{}\n"),  # LabelImg's
        ("yolo", "obj.names", "{}\n"),  # Darknet's and Datumaro's
        ("voc", "labelmap.txt", "{}:::\n"),
    ]
    return {
        file: "".join(map(line.format, classes)).encode()
        for name, file, line in lists
        if name in formats
    }
