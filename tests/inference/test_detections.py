import json

import numpy as np
import pytest

from yolov1_jax import Detections

FOUND = Detections(
    boxes=np.arange(12, dtype=np.float32).reshape(3, 4),
    scores=np.float32([0.75, 0.5, 0.25]),
    labels=np.int32([1, 0, 1]),
    size=(20, 20),
    classes=("dog", "car"),
    source=np.zeros((20, 20, 3), np.uint8),
)


@pytest.mark.parametrize(
    ("index", "lefts"),
    [
        (FOUND.scores > 0.4, [0, 4]),
        (FOUND.names == "car", [0, 8]),
        (FOUND.names != "car", [4]),
        (np.isin(FOUND.names, ["dog", "cat"]), [4]),
        (-1, [8]),
        (slice(1, None), [4, 8]),
        ([2, 0], [8, 0]),
        ([], []),
    ],
)
def test_indexing(index, lefts):
    chosen = FOUND[index]
    assert chosen.boxes[:, 0].tolist() == lefts
    assert chosen.scores.tolist() == [0.75 - left / 16 for left in lefts]
    assert chosen.names == ["dog" if left == 4 else "car" for left in lefts]


def test_wrong_indices_are_errors():
    for index in (3, False, "car", [True, False]):
        with pytest.raises(IndexError):
            FOUND[index]


def test_a_loop_gives_one_object_at_a_time():
    rows = [(one.name, one.label, one.score, one.box[0]) for one in FOUND]
    assert rows == [("car", 1, 0.75, 0), ("dog", 0, 0.5, 4), ("car", 1, 0.25, 8)]
    assert not hasattr(FOUND, "box")


def test_names_are_a_list_that_compares_like_an_array():
    assert FOUND.boxes[FOUND.names == "dog"].tolist() == [[4, 5, 6, 7]]
    assert FOUND[:0].boxes[FOUND[:0].names == "dog"].shape == (0, 4)
    assert FOUND.names[FOUND.scores < 0.6] == ["dog", "car"]
    assert (FOUND.names[0], str(FOUND.names[:1])) == ("car", "['car']")
    assert json.dumps(FOUND.names) == '["car", "dog", "car"]'
    assert "dog" in FOUND.names and FOUND.names != ["dog"]
