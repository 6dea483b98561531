import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from PIL import Image

from yolov1_jax.data import cache
from yolov1_jax.data.dataset import pad_objects
from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLOV1_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_SPARE_DISK", 0)
    return tmp_path / "cache/rows"


@pytest.fixture
def data(tmp_path):
    for split in ("train", "val"):
        (tmp_path / "data" / split).mkdir(parents=True)
        for name in ("red", "blue"):
            Image.new("RGB", (9, len(split)), name).save(tmp_path / f"data/{split}/{name}.bmp")
            (tmp_path / f"data/{split}/{name}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (tmp_path / "data/classes.txt").write_text("thing\n")
    return tmp_path / "data"


def records(data):
    return load_dataset(str(data)).splits["train"]


def colours(rows):
    return cache.take(rows, range(2))[:, 0, 0].tolist()


def fill(key, budget=100):
    return cache.cached_rows(key, (2, 5), lambda: np.full((2, 5), ord(key), np.uint8), budget)


def kept(folder):
    return sorted(file.name[0] for file in folder.glob("*.rows*"))


def test_images_are_decoded_once(data, monkeypatch):
    cache.image_rows(records(data), 4, 1e6)
    monkeypatch.setattr(cache, "read_square", lambda *_: pytest.fail("decoded again"))
    assert colours(cache.image_rows(records(data), 4, 1e6)) == [[0, 0, 255], [255, 0, 0]]


def test_edits_show_even_if_size_and_date_are_the_same(data):
    cache.image_rows(records(data), 4, 1e6)
    image = data / "train/red.bmp"
    before = image.stat()
    while image.stat().st_ctime_ns == before.st_ctime_ns:  # the clock ticks coarsely
        Image.new("RGB", (9, 5), "lime").save(image)
        os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    (data / "train/red.txt").write_text("0 0.25 0.5 0.5 0.5\n")
    assert colours(cache.image_rows(records(data), 4, 1e6)) == [[0, 0, 255], [0, 255, 0]]
    assert pad_objects(records(data), False)[0][1, 0].tolist() == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(("budget", "free"), [(95, 1e6), (1e6, 95)])
def test_images_past_the_budget_or_the_disk_stream(data, folder, monkeypatch, budget, free):
    monkeypatch.setattr(cache, "_free_disk", lambda: free)
    assert colours(cache.image_rows(records(data), 4, budget)) == [[0, 0, 255], [255, 0, 0]]
    assert kept(folder) == []


@pytest.mark.parametrize("budget", [0, 1e6])
def test_a_cut_image_is_named_before_training(data, folder, budget):
    listed = records(data)
    os.truncate(data / "train/red.bmp", 80)
    with pytest.raises(UserError, match=r"red\.bmp"):
        cache.image_rows(listed, 4, budget)
    assert kept(folder) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[:3],
        lambda own, other: bytes(len(own)),
        lambda own, other: own[:7] + b"`" + own[8:],
        lambda own, other: other,
    ],
    ids=["cut", "zeros", "one bit", "another entry"],
)
def test_damaged_rows_are_made_again(folder, damage):
    fill("a"), fill("b")
    own, other = sorted(folder.glob("*.rows"))
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert fill("a").tolist() == [[97] * 5] * 2


def test_the_least_recently_used_and_the_abandoned_go(folder):
    fill("a")
    mapped = fill("b")
    for time, file in enumerate(sorted(folder.glob("*.rows"))):
        os.utime(file, (time, time))
    (folder / "x.v1.rows.unfinished").write_text("left by a killed run")
    fill("a")
    fill("c", budget=30)
    assert kept(folder) == ["a", "c"]
    assert mapped.tolist() == [[98] * 5] * 2


def test_rows_in_the_making_are_neither_deleted_nor_made_twice():
    begun, may_end = Event(), Event()

    def slowly():
        begun.set()
        may_end.wait()
        yield np.ones(3, np.uint8)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(cache.cached_rows, "a", (3,), slowly, 100)
        begun.wait()
        second = pool.submit(cache.cached_rows, "a", (3,), lambda: 1 / 0, 100)
        try:
            fill("b", budget=0)
        finally:
            may_end.set()
    assert first.result().tolist() == second.result().tolist() == [1, 1, 1]
