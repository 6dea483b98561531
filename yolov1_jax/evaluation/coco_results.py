"""COCO's plain list of results, as pycocotools' `loadRes` takes it."""

import json
import operator
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from yolov1_jax.data.dataset import Record
from yolov1_jax.data.folder import Options
from yolov1_jax.data.formats import locate, read_labels
from yolov1_jax.data.formats.text import class_name, read_json
from yolov1_jax.data.names import fold, parts_of, stem
from yolov1_jax.data.spec import datasets_in, is_on_disk
from yolov1_jax.evaluation.coco import annotations
from yolov1_jax.evaluation.scores import Scores

NAMES = RESULTS, LABELS = "coco_results.json", "coco_labels.json"


def format_results(scores: Scores, source: dict[str, Any] | None) -> dict[str, bytes]:
    """Files by name: results with the ids of `source`, or else with labels that they fit."""
    files: dict[str, Any] = {}
    image_ids = source and _image_ids(source["images"], scores.records)
    if not (source and image_ids):
        source = files[LABELS] = _labels(scores)
        image_ids = [image["id"] for image in source["images"]]
    # Roboflow repeats a name in a category without objects, so those with objects come last.
    used = {row.get("category_id") for row in source["annotations"]}
    categories = sorted(source["categories"], key=lambda category: category["id"] in used)
    id_of = {class_name(str(category["name"])): category["id"] for category in categories}
    category_ids = [id_of.get(name) for name in scores.dataset.classes]
    files[RESULTS] = [
        {
            "image_id": image_ids[row["image_id"]],
            "category_id": category_ids[row["category_id"]],
            "bbox": [round(side, 3) for side in row["bbox"]],
            "score": row["score"],
        }
        for row in annotations(scores.detections)
        if category_ids[row["category_id"]] is not None
    ]
    return {name: json.dumps(content).encode() for name, content in files.items()}


def source_labels(data: str, encoding: str | None, records: Sequence[Record]) -> Any:
    """The content of the COCO file that labels these records; None unless there is just one."""
    options = Options(encoding)
    file_of: dict[str, str] = {}
    for path in (Path(part).expanduser() for part in datasets_in(data) if is_on_disk(part)):
        if not (path / "dataset_info.json").exists():  # as a folder of TFDS's has
            folder, chosen = locate(path, options)
            labelled = read_labels(folder, chosen).annotations
            file_of |= {str(folder.path(item.entry)): item.file for item in labelled}
    first, *others = {file_of.get(str(record.image), "") for record in records}
    is_coco = not others and first.lower().endswith(".json")
    return read_json(Path(first), options) if is_coco else None


def _image_ids(images: list[dict[str, Any]], records: Sequence[Record]) -> list[Any] | None:
    """Of several images with a record's name, the one whose folders agree furthest."""
    named = defaultdict(list)
    for image in images:
        parts = _backwards(image.get("file_name") or image["coco_url"])
        named[parts[0]].append((parts, image["id"]))
    ids = []
    for own in (_backwards(str(record.image)) for record in records):
        if not (candidates := named.get(own[0])):
            return None
        agreeing = [sum(takewhile(bool, map(operator.eq, own, parts))) for parts, _ in candidates]
        ids.append(candidates[agreeing.index(max(agreeing))][1])
    return ids if len(set(ids)) == len(ids) else None


def _backwards(path: str) -> list[str]:
    *folders, name = parts_of(path)
    return [fold(part) for part in (stem(name), *reversed(folders))]


def _labels(scores: Scores) -> dict[str, Any]:
    """The split in COCO's format, whose ids count from 1."""
    truth = scores.labelled
    return {
        "info": {"description": f"{scores.dataset.name}, {scores.split}"},
        "licenses": [],
        "images": [
            {"id": n, "file_name": str(own.image), "width": own.width, "height": own.height}
            for n, own in enumerate(scores.records, start=1)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(scores.dataset.classes, 1)],
        "annotations": annotations(
            truth._replace(images=truth.images + 1, labels=truth.labels + 1)
        ),
    }
