"""Datasets as people really save them, and how release 0.1.0 read each, which its runs need."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest

from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError

SIZE = (200, 100)
ROW, OTHER = "0 0.2 0.5 0.2 0.8", "0 0.5 0.5 0.1 0.1"
CAT = ("cat", 20, 10, 60, 90)
BASE = {"classes.txt": "cat", "images/a.png": SIZE, "labels/a.txt": ROW, "images/b.png": SIZE}
BOTH, ONLY_A = {"a": [CAT], "b": [CAT]}, {"a": [CAT], "b": []}
HEIC = Path(__file__).with_name("turned.heic").read_bytes()
# Written by release 0.1.0's own code, as `fingerprint` of each case. Never regenerate it.
FIRST_READINGS = Path(__file__).with_name("first_readings.json")


def cases(files):
    """{name: (files, objects or None for a refusal, words of a message)}"""
    xml, other_xml = files.xml(("cat", 21, 11, 60, 90)), files.xml(("cat", 1, 1, 9, 9))
    images = {"images/a.png": SIZE, "images/b.png": SIZE}
    voc = images | {"Annotations/a.xml": xml, "Annotations/b.xml": files.xml()}

    def coco(box, **more):
        content = files.coco({"a.png": [(1, box)], "b.png": []}, {1: "cat"})
        content["annotations"][0] |= more
        return content

    def named(image, label):
        return BASE | {f"images/{image}.png": SIZE, f"labels/{label}.txt": ROW}

    turned = (
        "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
    )
    corners = images | {"x.json": coco([20, 10, 60, 90], area=3200)}
    prefixed = coco([20, 10, 40, 80])
    prefixed["images"][0]["file_name"] = "upload/3fa9c21b-%61.png"
    scored = {f"detections/{name}.txt": f"{OTHER} 0.8" for name in "ab"}
    empty = {"data.yaml": "train: [images, none]\nnames: [cat]", "none/c.png": SIZE}
    drawn = {
        "out/.predicted": '"a.png"\n"labels/a.txt"',
        "out/a.png": SIZE,
        "out/labels/a.txt": ROW,
    }
    days = {f"{day}/{n}.png": SIZE for day in ("monday", "tuesday") for n in range(6)}
    return {
        "repeated row": (BASE | {"labels/a.txt": f"{ROW}\n{ROW}0"}, ONLY_A, "line 2: the cat box"),
        "repeated object": (
            voc | {"Annotations/a.xml": files.xml(*[("cat", 21, 11, 60, 90)] * 2)}, ONLY_A, "repeat"
        ),
        "rotated COCO": (
            images | {"x.json": coco([0, 30, 80, 40], attributes={"rotation": 90})}, ONLY_A, "rotat"
        ),
        "rotated VOC": (
            voc | {"Annotations/a.xml": files.xml(("cat", 1, 31, 80, 70, turned))}, ONLY_A, "rotat"
        ),
        "sixth number": (BASE | {"labels/a.txt": f"{ROW} -1.57"}, ONLY_A, "rotation"),
        "corners by area": (corners, ONLY_A, "corners"),
        "corners by overshoot": (
            images | {"x.json": coco([150, 10, 190, 90])},
            {"a": [("cat", 150, 10, 190, 90)], "b": []},
            "corners",
        ),
        "corners in YOLO": (
            BASE | {"labels/a.txt": "0 .1 .1 .4 .4"},
            ONLY_A | {"a": [("cat", 0, 0, 60, 30)]},
            "corners",
        ),
        "no corners": (images | {"x.json": coco([20, 10, 40, 80], area=3200)}, ONLY_A, ""),
        "percent": (named("庭 院", "%E5%BA%AD%20%E9%99%A2"), ONLY_A | {"庭 院": [CAT]}, ""),
        "prefix": (named("b", "3fa9c21b__b"), BOTH, ""),
        "prefix in COCO": (images | {"x.json": prefixed}, ONLY_A, ""),
        "two prefixes": (named("b", "3fa9c21b-b") | named("b", "00000000-b"), ONLY_A, "several"),
        "license": (
            named("License", "License") | {"images/README.txt": "Hello"},
            ONLY_A | {"License": [CAT]},
            "",
        ),
        "names": (named("names", "names"), ONLY_A | {"names": [CAT]}, ""),
        "keypoints": (BASE | {"labels/a.txt": f"{ROW} .2 .2 2 0 0 0"}, ONLY_A, "keypoints"),
        "hidden keypoints": (BASE | {"labels/a.txt": ROW + " .2 .2 1" * 4}, ONLY_A, "keypoints"),
        "polygon": (BASE | {"labels/a.txt": "0 .1 .1 .3 .1 .3 .9"}, ONLY_A, "kpt_shape"),
        "nc": (BASE | {"data.yaml": "nc: 2\nnames: [cat]"}, ONLY_A, "nc is 2"),
        "no space": (BASE | {"data.yaml": "names:\n  0:cat"}, None, "line 2: a space"),
        "no spaces": (BASE | {"data.yaml": "train:images\nnames:[cat]"}, None, "a space"),
        "background folder": (BASE | empty, ONLY_A | {"c": []}, "none: the 1 images"),
        "listed background": (
            BASE | {"none/c.png": SIZE, "train.txt": "images/a.png\nimages/b.png\nnone/c.png"},
            ONLY_A | {"c": []},
            "none: the 1 images",
        ),
        "autosplit": (
            named("b", "b") | {"autosplit_train.txt": "./images/a.png \n"}, {"a": [CAT]}, "no split"
        ),
        "scores beside VOC": (voc | scored, ONLY_A, "detections"),
        "scores beside YOLO": (BASE | scored, ONLY_A, "detections holds"),
        "scores beside COCO": (
            images | {"a1.json": coco([1, 1, 9, 9], score=0.9), "b1.json": coco([20, 10, 40, 80])},
            ONLY_A,
            "a1.json holds",
        ),
        "equal copies": (voc | {"xml/a.xml": xml + "\n"}, ONLY_A, "count once"),
        "a backup": (voc | {"backup/a.xml": xml}, ONLY_A, "count once"),
        "different copies": (
            voc | {"Annotations/b.xml": xml, "xml/a.xml": other_xml}, {"b": [CAT]}, "differently"
        ),
        "heic": (
            BASE | {"images/c.HEIC": HEIC, "images/d.jpg": HEIC, "images/a.heic": HEIC},
            ONLY_A | {"c": [], "d": []},
            "",
        ),
        "drawings": (BASE | drawn, ONLY_A, "drew"),
        "namesakes": (
            days | {name.replace("png", "xml"): xml for name in days},
            {name.removesuffix(".png"): [CAT] for name in days},
            "",
        ),
    }  # fmt: skip


def write(files, name, content):
    return files.write({f"{name}/{path}": value for path, value in content.items()}) / name


def messages(dataset):
    return "\n".join([*dataset.notes, *map(str, dataset.problems)])


def fingerprint(dataset):
    return {
        split: hashlib.sha256(
            repr([(r.id, r.boxes.round(6).tolist(), r.labels.tolist()) for r in records]).encode()
        ).hexdigest()[:8]
        for split, records in dataset.splits.items()
    }


def test_each_gives_its_objects_or_its_cause(files, subtests):
    for number, (name, (content, objects, words)) in enumerate(cases(files).items()):
        with subtests.test(name):
            folder = write(files, str(number), content)
            if objects is None:
                with pytest.raises(UserError, match=words):
                    load_dataset(folder)
            else:
                dataset = load_dataset(folder)
                assert files.objects(dataset) == objects
                assert words in messages(dataset).replace(str(files.root), "")


def test_a_stored_run_finds_its_records_and_splits_unchanged(files):
    expected, every = json.loads(FIRST_READINGS.read_text()), cases(files)
    found = {
        name: fingerprint(load_dataset(write(files, name, every[name][0]), split_version=1))
        for name in expected
    }
    assert found == expected


def test_a_stored_run_keeps_even_its_leak(files):
    content = {f"{name}.txt": ROW for name in ("train/a", "train/b", "val/c")}
    files.write(content | {"train/a.png": SIZE, "train/b.png": SIZE})
    copy = {"val/c.png": (files.root / "train/a.png").read_bytes()}
    assert files.ids(files.load(copy, split_version=1))["train"] == ["a", "b"]
    assert files.ids(files.load(copy))["train"] == ["b"]


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "小猫"), ("cp1252", "café")])
def test_a_file_in_utf8_among_others_is_named(files, encoding, name):
    xml = files.xml((name, 21, 11, 60, 90))
    content = {"a.png": SIZE, "b.png": SIZE, "a.xml": xml.encode(encoding), "b.xml": xml}
    with pytest.raises(UserError, match=r"b\.xml is valid UTF-8.*one encoding"):
        files.load(content, encoding=encoding)


def test_gbk_that_passes_for_utf8_by_chance_is_read_as_stated(files):
    xml = files.xml(("猫", 21, 11, 60, 90)).encode("gbk")
    assert "è" in xml.decode()
    assert files.load({"a.png": SIZE, "a.xml": xml}, encoding="gbk").classes == ("猫",)


@pytest.mark.parametrize("paths", ["train: pets/images", "path: pets\ntrain: images"])
def test_paths_are_also_tried_from_above_the_yaml_file(files, paths, monkeypatch):
    content = {f"pets/{name}": value for name, value in BASE.items()}
    monkeypatch.chdir(files.write(content | {"config/data.yaml": paths}) / "config")
    assert files.objects(load_dataset("data.yaml")) == ONLY_A


def test_the_reference_inputs(shared, tmp_path):
    with tarfile.open(shared / "data/awkward-inputs.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = {  # images, objects, and a word of a message
        "autosplit": (6, 12, ""),
        "background-folder": (8, 12, "count as background"),
        "coco-corners": (6, 12, "two corners"),
        "cvat-rotation": (6, 12, "rotated"),
        "detections-read-as-labels": (7, 12, "not read"),
        "duplicate-rows": (6, 12, "repeat"),
        "float-tiff": (6, 12, ""),
        "hash-prefix": (6, 12, ""),
        "heic": (6, 12, ""),
        "license-names": (6, 12, ""),
        "nc-mismatch": (6, 12, "nc is 3"),
        "own-predictions-in-dataset": (6, 12, "skipped"),
        "percent-encoded-names": (6, 12, ""),
        "pose-rows/data": (6, 12, "keypoints"),
        "same-picture-in-train-and-val": (6, 12, "identical"),
        "two-xml-copies": (6, 12, "count once"),
        "yaml-in-sibling-folder/config/data.yaml": (6, 12, ""),
    }
    for name, (images, objects, word) in expected.items():
        dataset = load_dataset(tmp_path / "awkward-inputs" / name)
        counts = [len(r.labels) for records in dataset.splits.values() for r in records]
        assert (dataset.classes, len(counts), sum(counts)) == (("cat", "dog"), images, objects), (
            name
        )
        assert word in messages(dataset), name
