"""What `yolov1 predict` left inside a dataset, and must not be learnt from."""

import copy
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from yolov1_jax.data.folder import Folder
from yolov1_jax.data.formats import read_labels
from yolov1_jax.data.formats.pairing import are_scored
from yolov1_jax.data.images import IMAGE_SUFFIXES
from yolov1_jax.data.names import Entry, name_of, suffix
from yolov1_jax.errors import UserError
from yolov1_jax.runtime.outputs import LEDGER, Outputs, read_first_record, read_ledger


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


def leave_out_guesses(folder: Folder, chosen: Entry | None) -> None:
    """Predicted labels that nobody has corrected give way to any others for the same images."""
    for home in sorted({entry[:-1] for entry in folder.hidden if entry[-1] == LEDGER}):
        outputs = Outputs(place := folder.path(home), "predict")
        ours = {
            (*home, *e.name.split("/")): e.name
            for e in read_ledger(place)
            if e.command == "predict"
        }
        files = ours.keys() & folder.files(".txt", ".xml", ".names")
        untouched = {entry for entry in files if outputs.sources_of(ours[entry]) is not None}
        if files and untouched == files and _have_other_labels(files, folder, chosen):
            folder.leave_out(files)
            folder.notes.append(
                f"{place} holds uncorrected predictions for images that have other labels. "
                "They are not read."
            )
        elif (place / "classes.txt").exists():  # which the user may have edited, unlike its twin
            folder.leave_out(untouched & {(*home, "obj.names")})


def _have_other_labels(files: set[Entry], folder: Folder, chosen: Entry | None) -> bool:
    (rest := copy.deepcopy(folder)).leave_out(files)
    try:
        annotations = read_labels(rest, chosen).annotations
    except UserError:
        return False
    labelled = {a.entry for a in annotations if a.has_image and a.objects and not are_scored([a])}
    # Where images share a name, a prediction may be for the one without labels.
    names = set(map(name_of, labelled)) - {name_of(e) for e in folder.images if e not in labelled}
    return not names.isdisjoint(map(name_of, files))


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
