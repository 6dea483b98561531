import json
import shutil
import struct
import sys
import tarfile

import numpy as np
import pytest
import tensorflow_datasets as tfds

from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError

ARCHIVES = {
    "VOCtrainval_06-Nov-2007.tar": ("VOC2007", {"train": ["000009", "000005"], "val": ["000007"]}),
    "VOCtest_06-Nov-2007.tar": ("VOC2007", {"test": ["000001"]}),
    "VOCtrainval_11-May-2012.tar": ("VOC2012", {"train": ["2008_01"], "val": ["2008_02"]}),
}


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    def offline(self, urls):
        raise ConnectionError("no route")

    monkeypatch.setattr(tfds.download.DownloadManager, "download", offline)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture
def devkit(files, data_dir):
    """A small devkit, also packed as the official archives where TFDS looks for them."""
    manual = data_dir / "downloads" / "manual"
    manual.mkdir(parents=True)
    for archive, (year, sets) in ARCHIVES.items():
        content = {}
        for split, names in sets.items():
            content[f"ImageSets/Main/{split}.txt"] = "\n".join(names) + "\n"
            for name in names:
                hard = ("tvmonitor", 7.5, 1, 333, 97, "<difficult>1</difficult>")
                objects = ("cat", int(name[-1]), 11, 61, 90), hard
                content[f"Annotations/{name}.xml"] = files.xml(*objects, size=(333, 97))
                content[f"JPEGImages/{name}.jpg"] = (333, 97)
        content = {f"VOCdevkit/{year}/{name}": value for name, value in content.items()}
        files.write(content)
        with tarfile.open(manual / archive, "w") as tar:
            for name in content:
                tar.add(files.root / name, name)
    return files.root / "VOCdevkit"


def assert_same(found, expected):
    assert (list(found.splits), found.protocol) == (list(expected.splits), expected.protocol)
    for split, records in expected.splits.items():
        for ours, theirs in zip(found.splits[split], records, strict=True):
            assert (ours.id, ours.width, ours.height) == (theirs.id, theirs.width, theirs.height)
            assert ours.image.read_bytes() == theirs.image.read_bytes()
            assert [found.classes[label] for label in ours.labels] == ["cat", "tvmonitor"]
            np.testing.assert_array_equal(ours.boxes, theirs.boxes)
            np.testing.assert_array_equal(ours.difficult, theirs.difficult)


def test_tfds_gives_the_devkits_records_without_tensorflow(devkit, data_dir, capsys):
    dataset = load_dataset("tfds:voc")
    assert_same(dataset, load_dataset(str(devkit)))
    assert len(dataset.classes) == 20 and list(dataset.classes) == sorted(dataset.classes)
    assert any("official one has 4,952" in note for note in dataset.notes)
    assert "tensorflow" not in sys.modules
    assert not capsys.readouterr().out

    shutil.rmtree(data_dir / "downloads")
    assert_same(load_dataset("tfds:voc/2012"), load_dataset(str(devkit / "VOC2012")))
    prepared = data_dir / "voc_boxes" / "2007" / "5.0.0"
    assert_same(load_dataset(str(prepared)), load_dataset(str(devkit / "VOC2007")))


def test_a_tfrecord_folder_is_read_in_place(devkit, data_dir):
    from array_record.python.array_record_module import ArrayRecordReader

    load_dataset("tfds:voc/2007")
    shutil.rmtree(data_dir / "downloads")
    folder = (data_dir / "voc_boxes").rename(data_dir / "voc") / "2007" / "5.0.0"
    for shard in list(folder.glob("*.array_record*")):
        records = ArrayRecordReader(str(shard)).read_all()
        framed = b"".join(struct.pack("<QI", len(r), 0) + r + bytes(4) for r in records)
        shard = shard.rename(folder / shard.name.replace("array_record", "tfrecord"))
        shard.write_bytes(framed)
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | {"fileFormat": "tfrecord"}))
    assert_same(load_dataset("tfds:voc/2007"), load_dataset(str(devkit / "VOC2007")))

    shard.write_bytes(framed[:-100])
    with pytest.raises(UserError, match="is damaged"):
        load_dataset("tfds:voc/2007")


def test_a_failed_download_says_how_to_supply_the_archives(data_dir):
    with pytest.raises(UserError, match="by hand") as refusal:
        load_dataset("tfds:voc/2012")
    message = str(refusal.value)
    assert "VOCtrainval_11-May-2012.tar" in message and "VOC2012test" not in message
    assert str(data_dir / "downloads" / "manual") in message


def test_a_cut_archive_is_named_and_leaves_nothing_prepared(devkit, data_dir):
    archive = data_dir / "downloads" / "manual" / "VOCtest_06-Nov-2007.tar"
    archive.write_bytes(archive.read_bytes()[:3000])
    with pytest.raises(UserError, match=r"VOCtest_06-Nov-2007\.tar is not a whole"):
        load_dataset("tfds:voc/2007")
    assert not list(data_dir.rglob("dataset_info.json"))


def test_another_name_lists_the_known_ones():
    with pytest.raises(UserError, match="tfds:voc/2007"):
        load_dataset("tfds:mnist")
