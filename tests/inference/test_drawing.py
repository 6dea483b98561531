import numpy as np
import pytest
from PIL import Image

from yolov1_jax.inference import drawing
from yolov1_jax.inference.drawing import contact_sheet, draw_boxes, label_colour


def black(height=200, width=400):
    return np.zeros((height, width, 3), np.uint8)


def test_boxes_lie_at_their_pixels_in_the_colour_of_their_label():
    image = black()
    drawn = np.asarray(
        draw_boxes(image, [[250, 50, 350, 90], [10, 100, 60, 190]], [3, 4], ["", ""])
    )
    assert tuple(drawn[70, 250]) == tuple(drawn[90, 300]) == label_colour(3)
    assert tuple(drawn[150, 60]) == label_colour(4) != label_colour(3)
    assert not drawn[60:80, 260:340].any()
    assert not image.any()


def test_no_boxes_leave_the_image_as_it_is():
    assert not np.asarray(draw_boxes(black(), [], [], [])).any()


@pytest.mark.parametrize("box", [[-50, -50, 900, 900], [395, 0, 400, 5], [90, 90, 40, 40]])
def test_the_whole_caption_stays_inside_the_image(box):
    def added_pixels(box):
        plain, captioned = (np.asarray(draw_boxes(black(), [box], [0], [c])) for c in ("", "a cat"))
        return np.count_nonzero((plain != captioned).any(axis=-1))

    assert added_pixels(box) > 0.8 * added_pixels([100, 100, 200, 150]) > 0


def test_captions_grow_with_the_image():
    def caption_height(side):
        drawn = draw_boxes(black(side, side), [[0, side / 2, side, side]], [0], ["cat"])
        return side / 2 - drawn.getbbox()[1]

    assert caption_height(2000) > 4 * caption_height(400) > 40


def test_chinese_captions_are_drawn_as_their_own_letters():
    if not any("wqy" in file or "CJK" in file for file in drawing._installed_fonts()):
        pytest.skip("no Chinese font is installed")
    first, second = (draw_boxes(black(), [[9, 50, 99, 99]], [0], [c]) for c in ("灭火器", "消防栓"))
    assert first.tobytes() != second.tobytes()


def test_a_contact_sheet_fills_rows_and_keeps_proportions():
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    sheet = contact_sheet([Image.new("RGB", (40, 10), c) for c in colours], columns=2, cell=100)
    assert sheet.size == (200, 200)
    assert [sheet.getpixel(xy) for xy in [(5, 50), (150, 50), (50, 150)]] == colours
    assert sheet.getpixel((50, 30)) == sheet.getpixel((150, 150)) == (255, 255, 255)


@pytest.mark.parametrize(
    "box",
    [
        [40, 5, 1200, 70],
        [0, 0, 300, 30],
        [600, 800, 624, 824],
        [1216, 0, 1239, 20],
        [0, 0, 99, 1753],
    ],
    ids=["header", "corner", "small", "small in a corner", "margin"],
)
def test_nothing_is_drawn_over_an_object(box):
    drawn = np.asarray(draw_boxes(black(1754, 1240), [box], [0], ["header 0.98"]))
    left, top, right, bottom = box
    # At the image's edge, the line has to lie inside the box.
    assert not drawn[top + 3 : bottom - 2, max(left + 3, 5) : right - 2][2:-2].any()
    assert np.count_nonzero(drawn.any(axis=-1)) > np.count_nonzero(
        np.asarray(draw_boxes(black(1754, 1240), [box], [0], [""])).any(axis=-1)
    )


def test_a_caption_avoids_the_object_above_its_own():
    drawn = draw_boxes(black(), [[100, 100, 150, 130], [100, 85, 130, 99]], [0, 1], ["cat", ""])
    assert not np.asarray(drawn)[86:99, 101:130].any()
