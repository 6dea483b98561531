"""The last step of loading: joining datasets, and keeping held-out images out of training."""

import dataclasses
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from yolov1_jax.data.dataset import Dataset, Problem, Record
from yolov1_jax.data.images import ImageFile, ImageSource
from yolov1_jax.data.names import SPLITS, image_stem, split_of_name
from yolov1_jax.runtime.prefetch import ordered_map

VALIDATION_SHARE = 0.2
# Versions of the rules: release 0.1.0's, today's, and those for training on from a 0.1.0 model.
FIRST_RULES, PRESENT_RULES, INHERITED_RULES = 1, 2, 3
# Each split, and one that must not see its images.
HELD_OUT_FROM = (("val", "train"), ("test", "train"), ("test", "val"))


def join(datasets: Sequence[Dataset]) -> Dataset:
    """Split by split, with classes matched by name. A file that two of them hold counts once."""
    if len(datasets) == 1:
        return datasets[0]
    classes = tuple(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    splits: dict[str, list[Record]] = {split: [] for split in SPLITS}
    notes, ids = [], set()
    files: set[tuple[str, str]] = set()
    for dataset in datasets:
        notes += [f"{dataset.name}: {note}" for note in dataset.notes]
        if missing := [name for name in classes if name not in dataset.classes]:
            notes.append(
                f"{dataset.name} has no class {', '.join(missing)}, so is taken to show none."
            )
        label_of = np.array([classes.index(name) for name in dataset.classes], np.int32)
        earlier, repeats = set(files), 0
        own = dataset.splits
        if list(own) == ["train"] and (named := split_of_name(dataset.name)) in ("val", "test"):
            own = {named: own["train"]}
            notes.append(f"{dataset.name} counts as {named}, because of its name.")
        for split, records in own.items():
            for record in records:
                if isinstance(record.image, ImageFile):
                    files.add(file := (split, os.path.realpath(record.image.path)))
                    if file in earlier:
                        repeats += 1
                        continue
                name = record.id
                while (split == "test", name) in ids:
                    name = f"{dataset.name}/{name}"
                ids.add((split == "test", name))
                labels = label_of[record.labels]
                splits[split].append(dataclasses.replace(record, id=name, labels=labels))
        if repeats:
            notes.append(f"{dataset.name}: {repeats:,} images were already read, and count once.")
    return Dataset(
        "+".join(dataset.name for dataset in datasets),
        classes,
        {split: records for split, records in splits.items() if records},
        datasets[0].protocol,
        [problem for dataset in datasets for problem in dataset.problems],
        notes,
    )


def without_leaks(dataset: Dataset) -> Dataset:
    """An image that two splits hold stays in the held-out one, unless that empties the other."""
    splits, problems = dict(dataset.splits), list(dataset.problems)
    by_size = defaultdict(list)
    for split, records in splits.items() if len(splits) > 1 else ():
        for record in records:
            if record.image:
                by_size[_file_size(record.image)].append((split, record))
    suspects = (found for found in by_size.values() if len({split for split, _ in found}) > 1)
    digests = _digests(record for found in suspects for _, record in found)

    def contents(split: str) -> dict[bytes, Record]:
        return {digests[record]: record for record in splits.get(split, ()) if record in digests}

    for keeper, loser in HELD_OUT_FROM:
        if keeper not in splits or loser not in splits:
            continue
        kept = contents(keeper)
        if kept and len({digests.get(r) for found in splits.values() for r in found}) == 1:
            # One image, repeated to try things out, leaves nothing to hold out.
            message = f"all images of {loser} and {keeper} are identical, so scores say little."
            problems.append(Problem(str(splits[loser][0].image), None, message))
            continue
        if all(digests.get(record) in kept for record in splits[loser] if record.labels.size):
            keeper, loser, kept = loser, keeper, contents(loser)
        copies = {r: kept[digests[r]] for r in splits[loser] if digests.get(r) in kept}
        for record, twin in copies.items():
            message = f"the image is identical to {twin.image} in {keeper}, so left out of {loser}."
            problems.append(Problem(str(record.image), None, message))
        splits[loser] = [record for record in splits[loser] if record not in copies]
        if not any(record.labels.size for record in splits[loser]):
            del splits[loser]
    return dataclasses.replace(dataset, splits=splits, problems=problems)


def with_validation(dataset: Dataset, version: int) -> Dataset:
    """Hold out a part of train if there is no val. `version` names the rules that choose it."""
    if "val" in dataset.splits or "train" not in dataset.splits:
        return dataset
    records = dataset.splits["train"]
    draws = _DRAWS[version](records)
    labelled = sorted({draws[record] for record in records if record.labels.size})
    if len(labelled) < 2:
        note = "There is no validation split, and too few different images to make one."
        return dataclasses.replace(dataset, notes=[*dataset.notes, note])
    # In a very small dataset the threshold moves, so that both sides have objects.
    last = min(max(VALIDATION_SHARE, labelled[0]), labelled[-2])
    val = [record for record in records if draws[record] <= last]
    train = [record for record in records if draws[record] > last]
    note = (
        f"There is no validation split, so {len(val):,} of the {len(records):,} training images "
        "are held out as val. They are the same on every run."
    )
    rest = {split: found for split, found in dataset.splits.items() if split != "train"}
    splits, notes = {"train": train, "val": val, **rest}, [*dataset.notes, note]
    return dataclasses.replace(dataset, splits=splits, notes=notes, split_version=version)


def _draws_by_content(records: list[Record]) -> dict[Record, float]:
    """The same for copies of one photo, and whatever else the folder holds."""
    digests = _digests(record for record in records if record.image)
    names = {record: _photo(record.id.rpartition("/")[2]) for record in records}
    # Roboflow names its augmented copies PHOTO.rf.HASH, and they must all fall on one side.
    augmented = {digest: names[record] for record, digest in digests.items() if ".rf." in record.id}
    keys = {record: augmented.get(digest, digest) for record, digest in digests.items()}
    return {record: _draw(keys.get(record) or names[record]) for record in records}


def _draws_by_id(records: list[Record]) -> dict[Record, float]:
    return {record: _draw(_photo(record.id)) for record in records}


def _inherited_draws(records: list[Record]) -> dict[Record, float]:
    """High wherever `_draws_by_id` may have been for the image or a copy, before more were added.

    An id gains its folder and then its suffix as namesakes arrive, so each form counts.
    """
    copies, highest = _draws_by_content(records), defaultdict[float, float](float)
    for record in records:
        forms = {record.id, record.id.rpartition("/")[2]}
        forms |= set(map(image_stem, forms))
        highest[copies[record]] = max(highest[copies[record]], *(_draw(_photo(x)) for x in forms))
    return {record: highest[copies[record]] for record in records}


# A number in [0, 1) for each record. The low ones are held out.
_DRAWS = {
    FIRST_RULES: _draws_by_id,
    PRESENT_RULES: _draws_by_content,
    INHERITED_RULES: _inherited_draws,
}


def _photo(name: str) -> bytes:
    return hashlib.sha256(name.partition(".rf.")[0].encode(errors="replace")).digest()


def _draw(digest: bytes) -> float:
    return int.from_bytes(digest[:6]) / 2**48


def _digests(records: Iterable[Record]) -> dict[Record, bytes]:
    def digest(record: Record) -> tuple[Record, bytes]:
        assert record.image is not None
        return record, hashlib.sha256(record.image.read_bytes()).digest()

    return dict(ordered_map(digest, records))


def _file_size(image: ImageSource) -> int:
    return os.path.getsize(image.path) if isinstance(image, ImageFile) else len(image.read_bytes())
