import math

import numpy as np
import pytest

from yolov1_jax import UserError, mean_average_precision

A, B, FAR = [0.1, 0.1, 0.3, 0.3], [0.5, 0.5, 0.9, 0.9], [0.0, 0.8, 0.1, 0.9]
# Label 90 is hit, wrong on an empty image, then hit. Label 3 is missed, and 7 is only detected.
RAGGED = {
    "boxes": [[A, B], [FAR], [A], []],
    "scores": [[0.9, 0.5], [0.8], [0.7], []],
    "labels": [[90, 7], [90], [90], []],
    "true_boxes": [[A, B], [], [A], []],
    "true_labels": [[90, 3], [], [90], []],
}


@pytest.mark.parametrize(("protocol", "ap"), [("area", 5 / 6), ("voc07", (6 + 5 * 2 / 3) / 11)])
def test_ragged_lists_and_padded_arrays_give_the_figure_worked_by_hand(protocol, ap):
    def padded(name, images):
        filler = A if "boxes" in name else -1 if "labels" in name else 1
        return np.array([rows + [filler] * (3 - len(rows)) for rows in images])

    for arrays in (RAGGED, {name: padded(name, images) for name, images in RAGGED.items()}):
        result = mean_average_precision(**arrays, protocol=protocol)
        assert result.ap == pytest.approx({3: 0, 90: ap})
        assert result.map == pytest.approx(ap / 2)


def test_difficult_objects_do_not_count():
    difficult = [[False, True], [], [True], []]
    assert mean_average_precision(**RAGGED, difficult=difficult) == (1, {90: 1})


def test_no_objects_have_no_map():
    assert math.isnan(mean_average_precision([], [], [], [], []).map)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"true_boxes": [[A]]}, "boxes are for 4 images, but true_boxes for 1"),
        ({"scores": [[0.9, 0.5]]}, "need an entry for each image"),
        ({"labels": [[90], [90], [90], []]}, "of image 0 need the shapes"),
        ({"labels": RAGGED["scores"], "scores": RAGGED["labels"]}, "not whole numbers"),
        ({"protocol": "coco"}, "protocol must be one of voc07, area"),
    ],
)
def test_mistakes_are_explained(changes, message):
    with pytest.raises(UserError, match=message):
        mean_average_precision(**RAGGED | changes)
