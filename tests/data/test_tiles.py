import numpy as np
import pytest

from yolov1_jax import UserError
from yolov1_jax.data.tiles import tile_windows


def test_windows_are_spread_evenly_and_stay_inside():
    assert tile_windows(200, 60, 80).tolist() == [
        [0, 0, 80, 60],
        [60, 0, 140, 60],
        [120, 0, 200, 60],
    ]
    assert tile_windows(80, 60, 80).tolist() == [[0, 0, 80, 60]]


@pytest.mark.parametrize(("width", "height"), [(4032, 3024), (641, 640), (1200, 1201)])
def test_every_object_of_an_eighth_of_a_tile_is_whole_in_some_window(width, height):
    windows = tile_windows(width, height, 640)
    steps = [np.linspace(0, side - 80, 97).round() for side in (width, height)]
    corners = np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 1, 2)
    inside = (windows[:, :2] <= corners) & (corners + 80 <= windows[:, 2:])
    assert inside.all(axis=2).any(axis=1).all()


def test_too_many_tiles_are_refused():
    with pytest.raises(UserError, match="Choose larger tiles"):
        tile_windows(4032, 3024, 32)
