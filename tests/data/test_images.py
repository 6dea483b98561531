from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from yolov1_jax.data.images import ImageFile, read_header, read_image, read_square
from yolov1_jax.errors import UserError

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
HEIC = Path(__file__).with_name("turned.heic")  # 64×32, red then blue, to be turned clockwise


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_image_as_pillow_does(tmp_path, orientation, suffix):
    path = tmp_path / f"photo.{suffix}"
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(NOISE).save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    size = (24, 40) if orientation > 4 else (40, 24)
    with Image.open(path) as image:
        for source in (path, ImageFile(path), image, path.read_bytes()):
            pixels, found = read_image(source)
            np.testing.assert_array_equal(pixels, expected)
            assert found == read_header(path).size == size
    square = read_square(path, 16)[0].astype(int)
    assert np.abs(square - read_square(expected, 16)[0]).max() <= 2


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (8, 8), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "PNG", (255, 255, 255)),
        (Image.new("RGB", (8, 8), (200, 30, 10)).quantize(), "PNG", (200, 30, 10)),
        (Image.new("RGBA", (8, 8), (200, 30, 10, 255)), "PNG", (200, 30, 10)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("I;16", (8, 8), 0x8000), "PNG", (128, 128, 128)),
        (Image.new("I;16", (8, 8), 0x4000), "TIFF", (64, 64, 64)),
    ],
)
def test_every_mode_gives_its_colour_under_any_name(tmp_path, image, kind, colour):
    path = tmp_path / "灭火器.JPG"
    image.save(path, kind)
    pixels, _ = read_image(path)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (8, 8, 3)), atol=1)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        *((suffix, np.uint16, 2**bits - 1) for suffix in ("png", "tif") for bits in (10, 12, 16)),
        ("png", np.uint16, 255),
        ("tif", np.float32, 1),
        ("tif", np.float32, 255),
        ("tif", np.float64, 1),
    ],
)
def test_deep_pixels_give_their_eight_bit_image(tmp_path, suffix, dtype, white, channels):
    expected = NOISE // 2 if channels > 1 else np.repeat(NOISE[..., :1] // 2, 3, axis=2)
    stored = np.dstack([expected[..., ::-1], np.full(NOISE.shape[:2], 255)])[..., :channels]
    path = tmp_path / f"a.{suffix}"
    cv2.imwrite(str(path), (stored / 255 * white).astype(dtype), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert read_header(path).size == (40, 24)
    np.testing.assert_allclose(read_image(path)[0].astype(int), expected, atol=1)


@pytest.mark.parametrize("name", ["a.ppm", "a.jp2"])
def test_twelve_bits_of_colour_in_rarer_formats(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), np.full((64, 64, 3), (0, 2056, 4095), np.uint16))
    np.testing.assert_allclose(read_image(tmp_path / name)[0][9, 9], [255, 128, 0], atol=1)


def test_a_later_page_keeps_its_deep_colours(tmp_path):
    pages = [np.full((4, 4, 3), colour, np.uint16) for colour in ([4095, 0, 0], [0, 2056, 4095])]
    cv2.imwritemulti(str(tmp_path / "a.tif"), pages)
    with Image.open(tmp_path / "a.tif") as image:
        image.seek(1)
        assert read_image(image)[0][0, 0].tolist() == [255, 128, 0]


def test_only_a_dataset_takes_the_first_page_for_the_whole_file(tmp_path):
    path, page = tmp_path / "a.tif", Image.fromarray(NOISE)
    page.save(path, save_all=True, append_images=[page.rotate(180)])
    np.testing.assert_array_equal(read_image(ImageFile(path))[0], NOISE)
    with pytest.raises(UserError, match=r"a\.tif: the TIFF has several pages"):
        read_square(path, 16)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-1, -0.6, 1], [0, 51, 255]),
        ([0, 0.002, 0.01], [0, 51, 255]),
        ([np.nan, 2e5, 1e6], [0, 51, 255]),
        ([0, 0, 0], [0, 0, 0]),
    ],
)
def test_values_that_fill_no_usual_range_are_stretched(values, expected):
    image = Image.fromarray(np.array([values], np.float32))
    assert read_image(image)[0][0, :, 0].tolist() == expected


def test_heic_is_read_upright():
    pixels, size = read_image(HEIC)
    assert size == read_header(HEIC).size == (32, 64)
    np.testing.assert_allclose(pixels[[8, 56], 16].astype(int), [[255, 0, 0], [0, 0, 255]], atol=8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"%PDF-1.7", "PDF"), (HEIC.read_bytes()[:-20], "damaged")],
    ids=["empty", "pdf", "cut heic"],
)
def test_bytes_that_are_no_image_are_refused_without_being_printed(content, cause):
    with pytest.raises(UserError, match=f"^The bytes given: .*{cause}"):
        read_image(content)


def test_a_big_jpeg_is_decoded_small_but_reports_its_full_size(tmp_path):
    Image.new("RGB", (1600, 900)).save(tmp_path / "a.jpg")
    pixels, size = read_image(tmp_path / "a.jpg", at_least=200)
    assert (pixels.shape, size) == ((225, 400, 3), (1600, 900))


def test_shrinking_averages_fine_stripes_and_keeps_places():
    pixels = np.zeros((301, 1001, 3), np.uint8)
    pixels[:, ::2, 0] = 255
    pixels[150:, 750:, 1] = 255
    square, size = read_square(pixels, 32)
    assert size == (1001, 301)
    assert np.abs(square[:, :-1, 0].astype(int) - 128).max() <= 2
    expected = np.zeros((32, 32), bool)
    expected[16:, 24:] = True
    np.testing.assert_array_equal(square[..., 1] > 127, expected)


@pytest.mark.parametrize("shape", [(64, 64), (72, 128), (64, 256)])
def test_shrinking_agrees_with_pillow_whatever_the_strides(shape):
    pixels = np.asarray(Image.fromarray(NOISE[:4, :4]).resize(shape[::-1]))
    expected = np.asarray(Image.fromarray(pixels).resize((32, 32), Image.Resampling.BILINEAR))
    for array in (pixels, pixels[..., ::-1].copy()[..., ::-1]):
        np.testing.assert_allclose(read_square(array, 32)[0].astype(int), expected, atol=4)


def test_an_array_of_the_right_size_is_untouched():
    pixels = NOISE[:, :24]
    assert read_square(pixels, 24)[0] is pixels


@pytest.mark.parametrize("keep", [0, 30, 900])
def test_a_cut_file_is_named(tmp_path, keep):
    path = tmp_path / "cut.jpg"
    Image.fromarray(NOISE).save(path, quality=95)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UserError, match=r"cut\.jpg"):
        read_square(path, 16)


@pytest.mark.parametrize("array", [NOISE / 255, NOISE[..., 0], NOISE[:0]])
def test_a_wrong_array_is_refused(array):
    with pytest.raises(UserError, match="RGB uint8"):
        read_image(array)


@pytest.mark.parametrize("thing", [None, 0, iter(["a.jpg"])])
def test_what_is_no_image_is_refused(thing):
    with pytest.raises(UserError, match="must be a path"):
        read_image(thing)


def test_the_fingerprint_follows_the_file(tmp_path):
    image = ImageFile(tmp_path / "a.png")
    Image.new("RGB", (4, 4)).save(image.path)
    before = image.fingerprint()
    assert image.fingerprint() == before
    Image.fromarray(NOISE).save(image.path)
    assert image.fingerprint() != before
