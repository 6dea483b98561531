"""Pascal VOC XML: a devkit, or plain folders of images and XML files."""

import re
from collections import defaultdict

from lxml import etree

from yolov1_jax.data.annotations import Annotation, Malformed, Object, Reading
from yolov1_jax.data.folder import Folder
from yolov1_jax.data.formats.lists import apply_lists, find_lists
from yolov1_jax.data.formats.pairing import attach_images
from yolov1_jax.data.formats.text import class_name, is_set, read_xml, stated_size, to_number
from yolov1_jax.data.names import Entry, fold, stem

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(folder: Folder, files: list[Entry]) -> Reading:
    reading = Reading("VOC XML")
    annotations: dict[Entry, Annotation | None] = dict.fromkeys(files)
    hints: dict[Entry, str] = {}
    for entry in files:
        path = folder.path(entry)
        try:
            root = read_xml(path, folder.options)
            annotations[entry] = parse_annotation(root, str(path), entry)
            hints[entry] = root.findtext("filename") or ""
        except Malformed as error:
            reading.problems.append(error.problem)
    attach_images(reading, folder, annotations, hints)

    years = _years(folder, [entry for entry in files if annotations[entry]])
    lists = find_lists(folder)
    if years:
        reading.format += f" ({' and '.join(years)})"
        # VOC2007 is the last year whose test labels are public, and its figure is the one quoted.
        lists = [
            (entry, split)
            for entry, split in lists
            if split != "test"
            or "VOC2007" not in years
            or _years(folder, [entry]) in ([], ["VOC2007"])
        ]
    if "VOC2007" in years:
        reading.protocol = "voc07"
    apply_lists(reading, folder, lists)
    return reading


def parse_annotation(root: etree._Element, file: str, entry: Entry) -> Annotation:
    children = _children(root)
    if "image" in children and _tag(root) == "annotations":
        raise Malformed(file, None, "this is CVAT's own XML. Export as PASCAL VOC, YOLO or COCO.")
    if "object" not in children and _tag(root) != "annotation":
        raise Malformed(file, None, f"not a VOC annotation: it starts with <{_tag(root)}>.")
    annotation = Annotation(file, entry, has_image=False, units="pixels from 1")
    for size in children.get("size", [])[:1]:
        fields = _texts(size)
        annotation.size = stated_size(fields.get("width"), fields.get("height"))
    wrapped = [item for group in children.get("objects", []) for item in group]
    for element in children.get("object", []) + wrapped:
        # Direct children only: a <part> has a name and a box of its own.
        for box in _children(element).get("bndbox", [None]):
            annotation.add(_parse_object(element, box, file))
    return annotation


def _parse_object(
    element: etree._Element, box: etree._Element | None, file: str
) -> Object | Malformed:
    fields = _texts(element)
    name, line = class_name(fields.get("name", "")), element.sourceline
    assert line is None or isinstance(line, int)
    if not name:
        return Malformed(file, line, "an object has no <name>. It is left out.")
    if box is None:
        kind = "a rotated box" if "robndbox" in fields else "no <bndbox>"
        return Malformed(file, line, f"the {name} object has {kind}. It is left out.")
    written = _texts(box)
    corners = [to_number(written.get(corner)) for corner in _CORNERS]
    if None in corners:
        corner = _CORNERS[corners.index(None)]
        found = f"is {written[corner][:40]!r}" if corner in written else "is missing"
        return Malformed(file, line, f"the {name} object's <{corner}> {found}. It is left out.")
    for attribute in element.iterfind("attributes/attribute"):  # CVAT's
        fields.setdefault(attribute.findtext("name", ""), attribute.findtext("value", ""))
    return Object(
        name,
        tuple(corners),  # type: ignore[arg-type]
        is_set(fields.get("difficult")),
        line,
        scored=bool(fields.keys() & {"score", "confidence"}),
        rotation=to_number((fields | written).get("rotation")) or 0,
    )


def _tag(element: etree._Element) -> str:
    return str(element.tag).rpartition("}")[2].lower()


def _children(element: etree._Element) -> dict[str, list]:
    children = defaultdict(list)
    for child in element:
        children[_tag(child)].append(child)
    return children


def _texts(element: etree._Element) -> dict[str, str]:
    return {_tag(child): child.text or "" for child in element}


def _years(folder: Folder, entries: list[Entry]) -> list[str]:
    names = {part for entry in entries for part in entry[:-1]} | {folder.root.resolve().name}
    return sorted({stem(name).upper() for name in names if re.fullmatch(r"voc20\d\d", fold(name))})
