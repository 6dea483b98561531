import os
import shutil

import pytest

from yolov1_jax.data.assemble import choose_splits
from yolov1_jax.data.load import load_dataset
from yolov1_jax.data.names import split_of_name
from yolov1_jax.data.spec import absolute_spec, datasets_in
from yolov1_jax.errors import UserError

ROW = "0 .5 .5 .5 .5"


def photos(names, seeds=None):
    """Labelled images of one file size, which are identical where their seeds are."""
    content = {}
    for name, seed in zip(names, seeds or names, strict=True):
        content[f"{name}.pgm"] = b"P5 8 4 255 " + str(seed).encode().ljust(32)
        content[f"{name}.txt"] = ROW
    return content


def seeds(dataset):
    return {
        split: sorted(record.image.read_bytes()[11:].decode().strip() for record in records)
        for split, records in dataset.splits.items()
    }


def test_no_image_changes_sides_when_files_are_added_renamed_or_moved(files, tmp_path):
    monday = [f"monday/{number:04}" for number in range(200)]
    first = files.load(photos(monday))
    val = seeds(first)["val"]
    assert first.split_version and 25 < len(val) < 55
    files.write(photos([name.replace("monday", "tuesday") for name in monday[:50]]))
    files.write(photos([f"copies/{number}" for number in range(30)], monday[:30]))
    (files.root / "monday").rename(files.root / "week 1")
    later = seeds(load_dataset(files.root.rename(tmp_path / "moved")))
    assert {seed for seed in later["val"] if "monday" in seed} == set(val)
    assert not set(later["val"]) & set(later["train"])
    assert len(later["val"] + later["train"]) == 280


def test_the_val_after_a_first_release_model_holds_nothing_that_it_was_trained_on(files):
    monday = [f"monday/{number:04}" for number in range(200)]
    first = seeds(files.load(photos(monday), split_version=1))
    assert set(seeds(load_dataset(files.root))["val"]) & set(first["train"])
    assert seeds(load_dataset(files.root, split_version=3)) == first

    files.write(photos([name.replace("monday", "tuesday") for name in monday[:50]]))
    files.write(photos([f"copies/{number}" for number in range(30)], first["train"][:30]))
    later = seeds(load_dataset(files.root, split_version=3))
    assert len(later["val"]) > 20
    assert not set(later["val"]) & {*first["train"], *later["train"]}


def test_augmented_copies_of_a_photo_stay_together(files):
    dataset = files.load(
        photos([f"{photo}_jpg.rf.{copy}" for photo in range(20) for copy in "abc"])
    )
    val = seeds(dataset)["val"]
    assert len(val) == 3 * len({name[:-1] for name in val})


@pytest.mark.parametrize("count", range(1, 6))
def test_a_tiny_dataset_keeps_both_sides(files, count):
    dataset = files.load(photos([str(number) for number in range(count)]))
    assert list(dataset.splits) == ["train", "val"][:count]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"train": "aab", "val": "ac"}, {"train": "b", "val": "ac"}),
        ({"train": "ab", "val": "c", "test": "ad"}, {"train": "b", "val": "c", "test": "ad"}),
        ({"train": "a", "val": "bc", "test": "cd"}, {"train": "a", "val": "b", "test": "cd"}),
        ({"train": "a", "val": "b", "test": "b"}, {"train": "a", "val": "b"}),
        ({"train": "ab", "val": "abc"}, {"train": "ab", "val": "c"}),
        ({"train": "aa", "val": "a"}, {"train": "aa", "val": "a"}),
    ],
)
def test_identical_images_are_named_and_stay_in_one_split(files, given, expected):
    for split, letters in given.items():
        files.write(photos([f"{split}/{split}-x{n}" for n in range(len(letters))], letters))
    dataset = files.load({})
    assert {split: "".join(found) for split, found in seeds(dataset).items()} == expected
    assert dataset.problems and all("identical" in p.message for p in dataset.problems)
    assert not dataset.split_version


def test_a_val_that_copies_all_of_train_is_replaced(files):
    names = [f"{split}/{letter}" for split in ("train", "val") for letter in "abcd"]
    dataset = files.load(photos(names, "abcd" * 2))
    assert dataset.split_version
    assert sorted(seeds(dataset)["train"] + seeds(dataset)["val"]) == list("abcd")


def test_folders_join_by_class_name_without_a_leak(files):
    files.write(photos(["old/train/1", "old/val/2", "old/test/3"], "abc"))
    files.write(photos(["new/1", "new/2", "new/3"], "dbc"))
    files.write({"old/classes.txt": "cat\ndog", "new/classes.txt": "dog\nbird"})
    folders = [files.root / "old", str(files.root / "new")]
    for spec in (folders, os.pathsep.join(map(str, folders)), [*folders, folders[0]]):
        dataset = load_dataset(spec)
        assert dataset.classes == ("cat", "dog", "bird")
        assert seeds(dataset) == {"train": ["a", "d"], "val": ["b"], "test": ["c"]}
        assert [files.objects(dataset)[name][0][0] for name in ("1", "new/1")] == ["cat", "dog"]
    shutil.rmtree(folders[1])
    with pytest.raises(UserError, match="new does not exist"):
        load_dataset(folders)


def test_a_joined_folder_that_is_named_after_a_split_is_held_out(files):
    files.write(photos(["train/1", "valid/1", "test/1"], "abc"))
    dataset = load_dataset([files.root / name for name in ("train", "valid", "test")])
    assert seeds(dataset) == {"train": ["a"], "val": ["b"], "test": ["c"]}


@pytest.mark.skipif(os.pathsep != ":", reason="no name holds a colon on Windows")
def test_a_colon_in_a_name_separates_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("10:30")
    spec = "tfds:voc/2007:10:30:shapes:tfds:voc:gs://bucket"
    assert datasets_in(spec) == ["tfds:voc/2007", "10:30", "shapes", "tfds:voc", "gs://bucket"]
    assert absolute_spec(spec) == spec.replace("10:30", str(tmp_path / "10:30"))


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
