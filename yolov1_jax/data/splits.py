"""Which images are for training, validation and testing."""

import hashlib
import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from yolov1_jax.data.records import Record

SPLITS = ("train", "val", "test")
VALIDATION_SHARE = 0.2

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "训练", "训练集"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "验证", "验证集"], "val"),
    **dict.fromkeys(["test", "testing", "测试", "测试集"], "test"),
    "trainval": "trainval",
}
# Words that say what kind of file a folder holds, and nothing about which images.
KIND_WORDS = frozenset(
    """ann anno annos annotation annotations anns coco data dataset dev files image images img imgs
    instances jpegimages jpg json label labels labeltxt list obj photos pictures png set split txt
    voc xml xmls yolo 图像 图片 标注 标签""".split()  # noqa: SIM905
)


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


@lru_cache(maxsize=4096)
def split_of_name(name: str) -> str | None:
    """The split in `valid`, `train2017` or `obj_Test_data`, and none in `test_tubes`."""
    words = [word for word in words_of(name) if word not in KIND_WORDS]
    return _SPLIT_WORDS.get(words[-1]) if words else None


def split_of_path(parts: Iterable[str]) -> str | None:
    """The split that the innermost such folder names."""
    return next(filter(None, map(split_of_name, reversed(list(parts)))), None)


def choose_splits(claims: list[Collection[str]], notes: list[str]) -> list[str]:
    """One split for each image, from the folders or lists that it was found in."""
    members = {
        split: {index for index, claim in enumerate(claims) if split in claim}
        for split in (*SPLITS, "trainval")
    }
    train, val, test = (members[split] for split in SPLITS)
    rest = members["trainval"] - train - val
    (val if train and not val else train).update(rest)
    for name, held_out, other, kept in (
        ("val", val, "train", train),
        ("test", test, "train", train),
        ("test", test, "val", val),
    ):
        if kept and kept <= held_out:
            held_out -= kept
            notes.append(f"The {name} split repeats {other}; those images count as {other} only.")
    if leaked := len(train & (val | test)) + len(val & test):
        notes.append(f"{leaked:,} images are in two splits; each stays in the held-out one.")
    unclaimed = sum(not claim for claim in claims)
    if 0 < unclaimed < len(claims):
        notes.append(f"{unclaimed:,} images that no split names count as train.")
    return ["test" if i in test else "val" if i in val else "train" for i in range(len(claims))]


def with_validation(splits: dict[str, list[Record]], notes: list[str]) -> dict[str, list[Record]]:
    """Hold out a part of train if there is no val. An image's name alone decides its side."""
    if "val" in splits or "train" not in splits:
        return splits
    records = splits["train"]
    draws = [_draw(record.id) for record in records]
    labelled = sorted({d for d, record in zip(draws, records, strict=True) if record.labels.size})
    if len(labelled) < 2:
        notes.append("There is no validation split, and too few images to make one.")
        return splits
    # In a very small dataset the threshold moves, so that both sides have objects.
    last = min(max(VALIDATION_SHARE, labelled[0]), labelled[-2])
    val = [record for draw, record in zip(draws, records, strict=True) if draw <= last]
    train = [record for draw, record in zip(draws, records, strict=True) if draw > last]
    notes.append(
        f"There is no validation split, so {len(val):,} of the {len(records):,} training images "
        "are held out as val. They are chosen by name, and are the same on every run."
    )
    return {"train": train, "val": val} | {k: v for k, v in splits.items() if k != "train"}


def _draw(record_id: str) -> float:
    # Roboflow names its augmented copies PHOTO.rf.HASH, and they must all fall on one side.
    photo = record_id.partition(".rf.")[0]
    digest = hashlib.sha256(photo.encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48
