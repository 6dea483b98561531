import numpy as np
import pytest

from yolov1_jax.data.records import Record
from yolov1_jax.data.splits import choose_splits, split_of_name, with_validation


def held_out(ids):
    one = np.zeros((1, 4)), np.zeros(1, np.int32), np.zeros(1, bool)
    splits = with_validation({"train": [Record(name, None, 1, 1, *one) for name in ids]}, [])
    assert sorted(r.id for records in splits.values() for r in records) == sorted(ids)
    assert splits["train"]
    return {record.id for record in splits.get("val", [])}


def test_made_up_validation_survives_reordering_and_new_images():
    ids = [f"photo{number}" for number in range(1000)]
    val = held_out(ids)
    assert 160 < len(val) < 240
    assert held_out(ids[:500][::-1]) == val & set(ids[:500])


def test_augmented_copies_of_a_photo_stay_together():
    val = held_out([f"{photo}_jpg.rf.{copy}" for photo in range(50) for copy in "abc"])
    assert len(val) == 3 * len({name[:-1] for name in val})


@pytest.mark.parametrize("count", range(1, 6))
def test_a_tiny_dataset_keeps_both_sides(count):
    assert bool(held_out([str(number) for number in range(count)])) == (count > 1)


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        (["train trainval", "trainval"], ["train", "val"]),
        (["trainval", "val trainval", "test"], ["train", "val", "test"]),
        (["train val", "train val"], ["train", "train"]),
        (["train", "val test"], ["train", "val"]),
        (["train", "train val", "train test"], ["train", "val", "test"]),
        (["", "val"], ["train", "val"]),
    ],
)
def test_each_image_ends_in_one_split(claims, expected):
    assert choose_splits([claim.split() for claim in claims], []) == expected


def test_split_names():
    names = ["Valid", "train2017", "VisDrone2019-DET-test-dev", "test_tubes", "contest", "images"]
    assert list(map(split_of_name, names)) == ["val", "train", "test", None, None, None]
