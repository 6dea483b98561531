"""What `yolov1 predict` left inside a dataset, and must not be learnt from."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from yolov1_jax.data.folder import Folder
from yolov1_jax.data.images import IMAGE_SUFFIXES
from yolov1_jax.data.names import name_of, suffix
from yolov1_jax.runtime.outputs import Outputs, read_first_record, read_ledger


def leave_out_drawings(folder: Folder) -> None:
    """Drawn-on copies go, with their labels. Labels that lie beside their originals stay."""
    root, images = folder.root.resolve(), set(folder.images)
    homes = {root.joinpath(*entry[:-1]): entry[:-1] for entry in folder.hidden}
    for home, inside in (homes | dict.fromkeys(root.parents, ())).items():
        written = {
            (home / name).relative_to(root).parts: is_drawing
            for name, is_drawing in _predicted_files(home, root)
        }
        if not (drawings := {entry for entry in images & written.keys() if written[entry]}):
            continue
        below = (image for image in folder.images if image[: len(inside)] == inside)
        originals = {name_of(image) for image in below if image not in drawings}
        labels = {entry for entry in written if suffix(entry[-1]) not in IMAGE_SUFFIXES}
        if originals & set(map(name_of, written)):
            only_drawn = set(map(name_of, drawings)) - originals
            labels = {label for label in labels if name_of(label) in only_drawn}
        folder.leave_out(drawings | labels)
        folder.notes.append(
            f"{len(drawings):,} images in {folder.path(inside)} are copies that `yolov1 predict` "
            "drew boxes on, or cut out. They are skipped, with their labels."
        )


def leave_out_second_class_list(folder: Folder) -> None:
    """`predict` writes two. While its obj.names is untouched, the user may be editing the other."""
    for *home, name in folder.files(".names"):
        place = folder.path(tuple(home))
        if (place / "classes.txt").exists() and Outputs(place, "predict").sources_of(name):
            folder.leave_out({(*home, name)})


def _predicted_files(home: Path, root: Path) -> Iterator[tuple[str, bool]]:
    """Those below `root`, and whether each is a drawing. One that was replaced is not."""
    files = dict.fromkeys(read_first_record(home), True)
    drawn: dict[str, set[str]] = {}
    for entry in read_ledger(home):
        if entry.kind == "drawing":
            drawn.setdefault(entry.name, set()).add(entry.sha256)
        elif entry.command == "predict":
            files[entry.name] = False
    for name in files.keys() | drawn.keys():
        path = home / name
        if not (path.is_relative_to(root) and os.path.isfile(path)):
            continue
        if name in drawn and suffix(name) in IMAGE_SUFFIXES:
            yield name, hashlib.sha256(path.read_bytes()).hexdigest() in drawn[name]
        else:
            yield name, files.get(name, False)
