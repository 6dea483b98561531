import os
import tarfile

import numpy as np
import pytest
from PIL import Image

import yolov1_jax as yolo
from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError

SIZE = (200, 100)
CAT = ("cat", 21, 11, 60, 90)


def test_namesakes_in_different_folders_keep_their_own_labels(files):
    dog = files.xml(("dog", *CAT[1:]))
    content = {"a/img/1.jpg": SIZE, "a/xml/1.xml": files.xml(CAT)}
    found = files.objects(files.load(content | {"b/img/1.jpg": SIZE, "b/xml/1.xml": dog}))
    assert {name: rows[0][0] for name, rows in found.items()} == {
        "a/img/1": "cat",
        "b/img/1": "dog",
    }


def test_what_has_no_partner_is_shown_and_litter_is_not(files):
    content = {"A.JPG": SIZE, "a.xml": files.xml(CAT), "b.jpg": SIZE, "c.xml": files.xml(CAT)}
    files.write(content | {"._a.xml": b"\0\5", "__MACOSX/a.xml": b"\0\5", "Thumbs.db": b"\0"})
    (files.root / "loop").symlink_to(files.root)
    dataset = files.load({})
    assert files.ids(dataset) == {"train": ["A"]}
    assert sorted(os.path.basename(p.file) for p in dataset.problems) == ["b.jpg", "c.xml"]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_cut_and_empty_images_are_named_and_nothing_is_written(files, suffix):
    files.write({f"{name}.xml": files.xml(CAT) for name in ("whole", "padded", "cut", "empty")})
    noise = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)
    Image.fromarray(noise).save(files.root / f"whole.{suffix}")
    data = (files.root / f"whole.{suffix}").read_bytes()
    damaged = {"padded": data + b"trailer", "cut": data[: len(data) // 2], "empty": b""}
    files.write({f"{name}.{suffix}": content for name, content in damaged.items()})
    before = {path: path.stat().st_mtime_ns for path in [files.root, *files.root.iterdir()]}
    dataset = files.load({})
    assert sorted(files.objects(dataset)) == ["padded", "whole"]
    assert [os.path.basename(p.file) for p in dataset.problems] == [
        f"cut.{suffix}",
        f"empty.{suffix}",
    ]
    assert before == {path: path.stat().st_mtime_ns for path in [files.root, *files.root.iterdir()]}


def test_a_converted_copy_is_mentioned_and_not_doubled(files):
    content = {"images/a.jpg": SIZE, "xml/a.xml": files.xml(CAT), "labels/a.txt": "0 .5 .5 .1 .1"}
    dataset = files.load(content)
    assert files.objects(dataset) == {"a": [("cat", 20, 10, 60, 90)]}
    assert any("YOLO txt labels, which are not read" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("content", "spec", "cause"),
    [
        ({"a.jpg": SIZE}, "missing", "does not exist"),
        ({"a.jpg": SIZE}, "", "1 images but no VOC XML"),
        ({"a.zip": b"PK"}, "a.zip", "unpack"),
        ({"a.jpg": SIZE, "a.json": {"shapes": []}}, "", "LabelMe"),
        ({"a.jpg": SIZE, "x.xml": "<annotations><image/></annotations>"}, "", "CVAT"),
        ({"a.jpg": SIZE, "a.txt": "0 40 50 40 80"}, "", r"a\.txt, line 1: 80 looks like pixels"),
        ({"x/a.jpg": SIZE, "x/a.txt": "", "y/b.jpg": SIZE, "y/b.xml": ""}, "", "several datasets"),
    ],
)
def test_what_is_no_dataset_gets_its_cause(files, content, spec, cause):
    with pytest.raises(UserError, match=cause):
        files.load(content, spec)


def test_batches_hold_each_image_once_with_its_own_objects(files):
    for number in range(5):
        xml = files.xml(*[CAT] * (number == 0), ("dog", 1, 1, 20 * (number + 1), 50))
        files.write({f"train/{number}.png": SIZE, f"train/{number}.xml": xml})
        Image.new("RGB", SIZE, (number, 0, 0)).save(files.root / f"train/{number}.png")
    hard = files.xml((*CAT, "<difficult>1</difficult>"))
    dataset = yolo.load_dataset(files.write({"val/v.png": SIZE, "val/v.xml": hard}))

    def epoch(seed):
        batches = list(dataset.batches("train", batch_size=2, image_size=8, seed=seed))
        assert [batch.images.shape for batch in batches] == [(n, 8, 8, 3) for n in (2, 2, 1)]
        images, boxes, labels = map(np.concatenate, zip(*batches, strict=True))
        order = images[:, 0, 0, 0].tolist()
        assert labels.tolist() == [[1, -1] if number else [0, 1] for number in order]
        np.testing.assert_allclose(boxes[labels == 1], [[0, 0, (n + 1) / 10, 0.5] for n in order])
        return order

    assert sorted(epoch(0)) == [0, 1, 2, 3, 4] and epoch(0) == epoch(0) != epoch(1)
    assert next(dataset.batches("val", batch_size=2, image_size=8)).labels.tolist() == [[-1]]
    with pytest.raises(UserError, match="It has train, val"):
        dataset.batches("test", batch_size=2, image_size=8)


def test_pages_that_are_not_read_are_named(files):
    files.write({"a.xml": files.xml(CAT), "b.xml": files.xml(CAT), "b.pdf": "%PDF-1.7"})
    page = Image.new("RGB", SIZE)
    page.save(files.root / "a.tif", save_all=True, append_images=[page])
    messages = {os.path.basename(p.file): p.message for p in files.load({}).problems}
    assert "several pages" in messages["a.tif"] and "1 PDF files" in messages["dataset"]
    (files.root / "a.tif").unlink()
    with pytest.raises(UserError, match="PDF"):
        files.load({})


def unpack(shared, name, folder):
    with tarfile.open(shared / "data" / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def count(dataset):
    records = [record for records in dataset.splits.values() for record in records]
    return len(records), sum(len(record.labels) for record in records)


@pytest.mark.parametrize(
    ("name", "images", "boxes"), [("bccd", 364, 4888), ("aquarium", 638, 4817)]
)
def test_public_datasets_lose_only_their_two_boxes_without_area(
    shared, tmp_path, name, images, boxes
):
    dataset = load_dataset(str(unpack(shared, name, tmp_path)))
    assert count(dataset) == (images, boxes - 2)
    assert ["no area" in problem.message for problem in dataset.problems] == [True, True]


def test_format_samples(shared, tmp_path):
    expected = {
        "coco_dataset": {"coco": 3, "coco_instances": 3, "coco_roboflow": 3, "mmdet_coco": 3},
        "kaggle_dataset": {
            "relaxed_coco": 2,
            "relaxed_voc1": 2,
            "relaxed_voc2": 2,
            "relaxed_yolo": 4,
        },
        "roboflow_dataset": {"coco": 4, "voc": 4, "yolo": 4, "yolo_obb": "rotated"},
        "voc_dataset": {"voc_dataset1": 2, "voc_dataset2": "no images", "voc_dataset3": 1},
        "yolo_dataset": {"annotations": 2, "labels": 4, "strict": 2},
    }
    for folder in unpack(shared, "format-samples", tmp_path).glob("*/*/"):
        outcome = expected[folder.parent.name].pop(folder.name)
        if isinstance(outcome, str):
            with pytest.raises(UserError, match=outcome):
                load_dataset(str(folder))
        else:
            assert count(load_dataset(str(folder)))[1] == outcome, folder
    assert not any(expected.values())


def test_a_run_inside_the_dataset_is_not_read_as_data(files):
    run = {"out/config.json": {}, "out/metrics.jsonl": "", "out/detections.jpg": SIZE}
    dataset = files.load({"photos/a.jpg": SIZE, "photos/a.xml": files.xml(CAT)} | run)
    assert (files.ids(dataset), dataset.problems) == ({"train": ["a"]}, [])
