"""`yolov1 check`: what is in a dataset, and what is wrong with it."""

import argparse
import dataclasses
import itertools
import json
import logging
import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rich.box import SIMPLE
from rich.console import Console
from rich.table import Table

from yolov1_jax.cli.data_option import JoinDatasets
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.data.images import read_image
from yolov1_jax.data.load import load_dataset
from yolov1_jax.data.spec import absolute_spec, datasets_in, lies_inside
from yolov1_jax.data.summary import (
    choose_samples,
    count_objects,
    share_held,
    without_damaged_images,
)
from yolov1_jax.errors import UserError
from yolov1_jax.inference.drawing import contact_sheet, draw_boxes
from yolov1_jax.runtime.outputs import Outputs

logger = logging.getLogger(__name__)

GRID_SIZES = (7, 10, 14, 20, 28)
OBJECTS_PER_CELL = (1, 2, 4)
ENOUGH_HELD = 0.98
SAMPLES = 16
SAMPLE_SIZE = 400
PROBLEMS_OF_A_KIND = 20
NAME_LENGTH = 60  # characters of four bytes still fit a file's name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path", nargs="+", action=JoinDatasets, help="folders, data.yaml or COCO files, or tfds:voc"
    )
    add("--encoding", help="of annotation files that are not UTF-8, such as gbk")
    add("--out", type=Path, help="folder for the samples (default: runs/check)")
    add("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    outputs = Outputs(_sheet_folder(args), "check")
    dataset = load_dataset(args.path, encoding=args.encoding)
    stem, sources = dataset.name[:NAME_LENGTH], datasets_in(absolute_spec(args.path))
    name, numbers = f"{stem}.jpg", itertools.count(2)
    if args.out:
        outputs.require_replaceable(name, sources)
    while (
        not args.out
        and (outputs.folder / name).exists()
        and outputs.sources_of(name) != sorted(sources)
    ):
        name = f"{stem}-{next(numbers)}.jpg"  # many datasets are named `data`
    dataset = without_damaged_images(dataset)
    findings = _describe(dataset)
    try:
        with outputs.writing(name, sources, kind="drawing") as path:
            _draw_samples(dataset).save(os.fspath(path), "JPEG", quality=90)
        findings["samples"] = os.fspath(outputs.folder / name)
    except (OSError, UserError) as error:  # the status speaks of the dataset alone
        logger.warning("The samples were not saved: %s", error)
        findings["samples"] = None
    if args.json:
        print(json.dumps(findings))
    else:
        _show(dataset, findings)
    return 0


def _describe(dataset: Dataset) -> dict[str, Any]:
    splits: dict[str, dict[str, Any]] = {}
    for split, records in dataset.splits.items():
        counts = count_objects(records, len(dataset.classes)).tolist()
        splits[split] = {
            "images": len(records),
            "objects": sum(counts),
            "difficult": sum(int(record.difficult.sum()) for record in records),
            "classes": dict(zip(dataset.classes, counts, strict=True)),
        }
    notes = list(dataset.notes)
    trained = splits.get("train", {}).get("classes", {})
    if missing := [name for name, count in trained.items() if not count]:
        notes.append(f"Train has no objects of {', '.join(missing)}, which cannot be learnt.")
    everything = [record for records in dataset.splits.values() for record in records]
    return {
        "classes": list(dataset.classes),
        "splits": splits,
        "problems": [dataclasses.asdict(problem) for problem in dataset.problems],
        "notes": notes,
        "grid": [
            {"size": size, "per_cell": per_cell, "share": share_held(everything, size, per_cell)}
            for size in GRID_SIZES
            for per_cell in OBJECTS_PER_CELL
        ],
    }


def _sheet_folder(args: argparse.Namespace) -> Path:
    folder = args.out.expanduser() if args.out else Path("runs", "check")
    if not lies_inside(folder, args.path):
        return folder
    if args.out:
        raise UserError(f"--out {args.out} is inside the dataset. Choose a folder outside it.")
    return Path(tempfile.mkdtemp(prefix="yolov1-check-"))


def _draw_samples(dataset: Dataset) -> Image.Image:
    images = []
    for record in choose_samples([r for rs in dataset.splits.values() for r in rs], SAMPLES):
        assert record.image is not None
        image = Image.fromarray(read_image(record.image, at_least=SAMPLE_SIZE)[0])
        scale = SAMPLE_SIZE / max(image.size)
        image = image.resize([max(1, round(side * scale)) for side in image.size])
        names = [dataset.classes[label] for label in record.labels]
        boxes = record.boxes * np.tile(image.size, 2)
        images.append(draw_boxes(np.asarray(image), boxes, record.labels, names))
    return contact_sheet(images, cell=SAMPLE_SIZE)


def _show(dataset: Dataset, findings: dict[str, Any]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str) -> None:
        console.print(text, soft_wrap=True)

    def table(heads: list[str], *sections: list[list[str]]) -> None:
        grid = Table(box=SIMPLE)
        for index, head in enumerate(heads):
            grid.add_column(head, justify="right" if index else "left", overflow="fold")
        for rows in sections:
            for row in rows:
                grid.add_row(*row)
            grid.add_section()
        console.print(grid)

    for note in findings["notes"]:
        say(note)
    splits = findings["splits"].values()
    table(
        ["", *findings["splits"]],
        [[key, *(f"{s[key]:,}" for s in splits)] for key in ("images", "objects", "difficult")],
        [[name, *(f"{s['classes'][name]:,}" for s in splits)] for name in dataset.classes],
    )
    shares = {(row["size"], row["per_cell"]): row["share"] for row in findings["grid"]}
    table(
        ["objects held", *(f"{per_cell} a cell" for per_cell in OBJECTS_PER_CELL)],
        [[f"{s}×{s} grid", *(f"{shares[s, n]:.1%}" for n in OBJECTS_PER_CELL)] for s in GRID_SIZES],
    )
    say(_grid_advice(shares))

    say(f"\nProblems: {len(dataset.problems):,}")
    kinds: Counter[str] = Counter()
    for problem in dataset.problems:
        kind = re.sub(r"[\d,.]+", "", problem.message)[-30:]
        kinds[kind] += 1
        if kinds[kind] <= PROBLEMS_OF_A_KIND:
            say(f"  {problem}")
    if hidden := sum(max(0, count - PROBLEMS_OF_A_KIND) for count in kinds.values()):
        say(f"  and {hidden:,} more of the same kinds; --json lists them all.")
    if findings["samples"]:
        say(f"\nLabelled samples: {findings['samples']}")


def _grid_advice(shares: dict[tuple[int, int], float]) -> str:
    paper = GRID_SIZES[0], 1
    advice = (
        f"The paper's 7×7 grid, with one object a cell, holds {shares[paper]:.1%} of the objects."
    )
    enough = min(ENOUGH_HELD, max(shares.values()))
    settings = [setting for setting, share in shares.items() if share >= enough]
    size, per_cell = min(settings, key=lambda setting: setting[0] ** 2 * setting[1])
    if (size, per_cell) == paper:
        return advice
    flags = [f"--config.grid.size={size}"]
    if per_cell > 1:
        flags += ["--config.grid.class_per_box=true", f"--config.grid.boxes={per_cell}"]
    return (
        f"{advice}\nTo hold {shares[size, per_cell]:.1%}, add {' '.join(flags)} to a 7×7 recipe."
        "\nWithout --config, `yolov1 train --data PATH` uses a fine grid of its own."
    )
