import json
from xml.sax.saxutils import escape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolov1_jax.errors import UserError

SIZE = WIDTH, HEIGHT = 40, 25
NAMES = ["cat", "Fire Door", "灭火器", "no", "007", "<b>", "=1+1"]
QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def spans(length):
    # A VOC box whose two ends are the same pixel counts as having no area.
    return st.integers(0, length - 2).flatmap(
        lambda start: st.tuples(st.just(start), st.integers(start + 2, length))
    )


OBJECTS = st.builds(
    lambda name, x, y: (name, x[0], y[0], x[1], y[1]),
    st.sampled_from(NAMES),
    spans(WIDTH),
    spans(HEIGHT),
)
IMAGES = st.dictionaries(
    st.sampled_from(["1", "b.2", "图 3", "test_4"]),
    st.lists(OBJECTS, max_size=4, unique=True),
    min_size=1,
).filter(lambda images: any(images.values()))


def as_voc(files, images):
    return {
        f"Annotations/{name}.xml": files.xml(
            *((escape(n), a + 1, b + 1, c, d) for n, a, b, c, d in objects), size=SIZE
        )
        for name, objects in images.items()
    }


def as_yolo(files, images):
    return {"data.yaml": f"train: images\nnames: [{', '.join(NAMES)}]"} | {
        f"labels/{name}.txt": "".join(
            f"{NAMES.index(n)} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} "
            f"{(c - a) / WIDTH} {(d - b) / HEIGHT}\n"
            for n, a, b, c, d in objects
        )
        for name, objects in images.items()
    }


def as_coco(files, images):
    rows = {
        f"{name}.png": [(3 * NAMES.index(n), [a, b, c - a, d - b]) for n, a, b, c, d in objects]
        for name, objects in images.items()
    }
    categories = {3 * index: name for index, name in enumerate(NAMES)}
    return {"labels.json": json.dumps(files.coco(rows, categories, SIZE))}


def images(images):
    return {f"images/{name}.png": SIZE for name in images}


@QUICK
@given(IMAGES)
def test_one_dataset_reads_the_same_in_all_three_formats(new_files, objects):
    splits = []
    for write in (as_voc, as_yolo, as_coco):
        files = new_files()
        dataset = files.load(images(objects) | write(files, objects))
        assert (files.objects(dataset), dataset.problems) == (objects, [])
        splits.append(files.ids(dataset))
    assert splits[0] == splits[1] == splits[2]


def result_or_message(files, content):
    try:
        dataset = files.load(content)
    except UserError as error:
        assert str(files.root) in str(error)
        return
    for record in (record for records in dataset.splits.values() for record in records):
        assert np.all((record.boxes >= 0) & (record.boxes <= 1))
        assert np.all(record.boxes[:, 2:] > record.boxes[:, :2])
        assert set(record.labels) <= set(range(len(dataset.classes)))


SAMPLE = {"1": [("cat", 2, 3, 20, 21), ("灭火器", 0, 0, 40, 25)], "2": [("no", 5, 5, 9, 9)]}
INSERTS = st.binary(max_size=3) | st.sampled_from(
    [word.encode() for word in ["-", "e999", "nan", "\n", " ", "<a/>", "&x;", "[", "]", ":", "*a"]]
)


@pytest.mark.parametrize("write", [as_voc, as_yolo, as_coco])
@settings(QUICK, max_examples=100)
@given(data=st.data())
def test_a_mutated_file_gives_a_result_or_a_message(new_files, write, data):
    files = new_files()
    content = write(files, SAMPLE)
    name = data.draw(st.sampled_from(sorted(content)))
    text = bytearray(content[name].encode())
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        text[start : start + data.draw(st.integers(0, 8))] = data.draw(INSERTS)
    result_or_message(files, images(SAMPLE) | content | {name: bytes(text)})


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@settings(QUICK, max_examples=100)
@given(data=st.data())
def test_any_value_in_any_coco_field_gives_a_result_or_a_message(new_files, data):
    files = new_files()
    content = json.loads(as_coco(files, SAMPLE)["labels.json"])
    rows = [content, *(table[0] for table in content.values())]
    row, key = data.draw(st.sampled_from([(row, key) for row in rows for key in row]))
    row[key] = data.draw(VALUES)
    result_or_message(files, images(SAMPLE) | {"labels.json": content})
