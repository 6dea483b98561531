import contextlib
import hashlib
import http.server
import importlib.resources
import itertools
import json
import logging
import shutil
import struct
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import tensorflow_datasets as tfds

from yolov1_jax.data import tfds_claim, tfds_download, tfds_folder
from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError

REAL_HOSTS = tfds_download.HOSTS
ARCHIVES = {
    "VOCtrainval_06-Nov-2007.tar": ("VOC2007", {"train": ["000009", "000005"], "val": ["000007"]}),
    "VOCtest_06-Nov-2007.tar": ("VOC2007", {"test": ["000001"]}),
    "VOCtrainval_11-May-2012.tar": ("VOC2012", {"train": ["2008_01"], "val": ["2008_02"]}),
}


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_download, "HOSTS", ())  # no test may reach the real ones
    monkeypatch.setenv("YOLOV1_CACHE", str(tmp_path / "cache"))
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


class Host(http.server.BaseHTTPRequestHandler):
    """Serves /BEHAVIOUR/YEAR/ARCHIVE."""

    def do_GET(self):
        _, behaviour, _, name = self.path.split("/")
        self.server.asked.append(behaviour)
        content = self.server.archives[name]
        if behaviour == "missing":
            return self.send_error(404)
        if behaviour == "silent":
            return self.server.closing.wait()
        content = {"wrong": content[::-1], "long": content * 2}.get(behaviour, content)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[:1000] if behaviour in ("cut", "stalls", "drips") else content)
            while behaviour in ("stalls", "drips") and not self.server.closing.wait(0.01):
                self.wfile.write(b"x" * (behaviour == "drips"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hosts(devkit, data_dir, monkeypatch):
    """Moves the archives to a server. Call it with each host's behaviour, for those asked."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Host)
    server.asked, server.closing = [], threading.Event()
    server.archives = {f.name: f.read_bytes() for f in (data_dir / "downloads/manual").iterdir()}
    shutil.rmtree(data_dir)
    for archives in tfds_download.ARCHIVES.values():
        for key, (name, _, _) in archives.items():
            content = server.archives[name]
            small = tfds_download.Archive(name, len(content), hashlib.sha256(content).hexdigest())
            monkeypatch.setitem(archives, key, small)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def behave(*behaviours):
        urls = [f"http://127.0.0.1:{server.server_port}/{name}/{{year}}/" for name in behaviours]
        monkeypatch.setattr(tfds_download, "HOSTS", urls)
        return server.asked

    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield behave
        server.closing.set()
        server.shutdown()


def test_the_checksums_and_the_mirror_are_those_of_tfds():
    published = (importlib.resources.files(tfds) / "url_checksums/voc.txt").read_text()
    for archives in tfds_download.ARCHIVES.values():
        for name, size, sha256 in archives.values():
            assert f"{REAL_HOSTS[1]}{name}\t{size}\t{sha256}" in published


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("silent", "timed out"),
        ("stalls", "timed out"),
        ("drips", "less than a megabyte"),
        ("cut", "ended after 1,000 of"),
        ("wrong", "SHA-256 is not"),
        ("long", "longer than"),
        ("missing", "404"),
    ],
)
def test_a_bad_host_is_named_and_leaves_no_archive(hosts, data_dir, monkeypatch, behaviour, cause):
    monkeypatch.setattr(tfds_download, "TIMEOUT", 0.5)
    hosts(behaviour)
    with pytest.raises(UserError, match=f"{behaviour}/2012/VOCtrainval.*{cause}") as refusal:
        load_dataset("tfds:voc/2012")
    assert f"unopened in {data_dir}/downloads/manual" in str(refusal.value)
    assert not list(data_dir.rglob("*.tar*"))


def test_the_next_host_takes_over_and_the_archives_go_once_prepared(hosts, devkit, data_dir):
    asked = hosts("cut", "wrong", "good", "missing")
    assert_same(load_dataset("tfds:voc/2007"), load_dataset(str(devkit / "VOC2007")))
    assert asked == ["cut", "wrong", "good"] * 2
    assert not list(data_dir.rglob("*.tar*"))


def overlap_with_a_waiter(monkeypatch, caplog):
    """Make preparing last until someone says that they wait. Lists the years that are built."""
    build, built, patience = tfds_folder.build, [], itertools.count()
    caplog.set_level(logging.INFO, "yolov1_jax")
    monkeypatch.setattr(logging.getLogger("yolov1_jax"), "propagate", True)

    def slow_build(year, *places):
        built.append(year)
        while len(built) == 1 and "Waiting for another" not in caplog.text:
            assert next(patience) < 3000, "nobody waits"
            time.sleep(0.01)
        build(year, *places)

    monkeypatch.setattr(tfds_folder, "build", slow_build)
    return built


def test_one_prepares_while_the_others_wait(hosts, devkit, monkeypatch, caplog):
    asked, built = hosts("good"), overlap_with_a_waiter(monkeypatch, caplog)
    with ThreadPoolExecutor(3) as pool:  # each opens the lock for itself, as a process does
        for dataset in pool.map(load_dataset, ["tfds:voc/2012"] * 3):
            assert_same(dataset, load_dataset(str(devkit / "VOC2012")))
    assert (asked, built) == (["good"], ["2012"])


@pytest.fixture
def objects(bucket, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", f"{bucket}/tfds/")
    monkeypatch.setattr(tfds_claim, "HEARTBEAT", 0.2)
    return fsspec.filesystem("gs", use_listings_cache=False)


def test_one_host_prepares_a_bucket_and_all_read_it(
    hosts, devkit, bucket, objects, monkeypatch, caplog, tmp_path
):
    asked, built = hosts("good"), overlap_with_a_waiter(monkeypatch, caplog)
    machines = []
    for name in ("a", "b"):
        monkeypatch.setenv("YOLOV1_CACHE", str(tmp_path / name))
        machines.append(tfds_folder.DataFolder(f"{bucket}/tfds"))
    with ThreadPoolExecutor(2) as pool:
        copies = list(pool.map(lambda machine: machine.prepared("2012"), machines))
    monkeypatch.setenv("YOLOV1_CACHE", str(tmp_path / "a later host"))
    for data in (*copies, "tfds:voc/2012"):
        assert_same(load_dataset(str(data)), load_dataset(str(devkit / "VOC2012")))
    assert (asked, built) == (["good"], ["2012"])
    assert all("/voc_boxes/2012/5.0.0/" in name for name in objects.find(bucket))


def test_a_host_that_died_while_uploading_is_replaced(
    devkit, data_dir, bucket, objects, monkeypatch
):
    monkeypatch.setattr(tfds_claim, "ABANDONED", 0.3)
    archive = "downloads/manual/VOCtrainval_11-May-2012.tar"
    objects.pipe_file(f"{bucket}/tfds/{archive}", (data_dir / archive).read_bytes())
    objects.pipe_file(f"{bucket}/tfds/voc_boxes/.2012.claim", b"dead")
    objects.pipe_file(f"{bucket}/tfds/voc_boxes/2012/5.0.0/features.json", b"{")
    assert_same(load_dataset("tfds:voc/2012"), load_dataset(str(devkit / "VOC2012")))


def test_a_bucket_that_does_not_exist_is_named_before_any_download(
    hosts, bucket, objects, monkeypatch
):
    asked = hosts("good")
    monkeypatch.setenv("TFDS_DATA_DIR", f"{bucket}-typo/tfds")
    with pytest.raises(UserError, match=f"TFDS_DATA_DIR={bucket}-typo/tfds cannot be used"):
        load_dataset("tfds:voc/2012")
    assert not asked


@pytest.mark.parametrize("missing", ["tensorflow_datasets", "array_record"])
def test_without_tfds_the_devkit_is_suggested(monkeypatch, missing):
    monkeypatch.delitem(sys.modules, "yolov1_jax.data.tfds", raising=False)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(UserError, match=f"needs {missing}.*--data PATH/VOCdevkit"):
        load_dataset("tfds:voc")


def test_a_cut_archive_is_named_and_leaves_nothing_prepared(devkit, data_dir):
    archive = data_dir / "downloads" / "manual" / "VOCtest_06-Nov-2007.tar"
    archive.write_bytes(archive.read_bytes()[:3000])
    with pytest.raises(UserError, match=r"VOCtest_06-Nov-2007\.tar is not a whole"):
        load_dataset("tfds:voc/2007")
    assert not list(data_dir.rglob("dataset_info.json"))


def test_another_name_lists_the_known_ones():
    with pytest.raises(UserError, match="tfds:voc/2007"):
        load_dataset("tfds:mnist")
