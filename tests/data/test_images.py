import numpy as np
import pytest
from PIL import Image, ImageOps

from yolov1_jax.data.images import ImageFile, read_header, read_image, read_square
from yolov1_jax.errors import UserError

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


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
        for source in (path, ImageFile(path), image):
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


@pytest.mark.parametrize("thing", [None, 0, b"\xff\xd8", iter(["a.jpg"])])
def test_what_is_no_image_is_refused(thing):
    with pytest.raises(UserError, match="a path, a PIL image or a NumPy array"):
        read_image(thing)


def test_the_fingerprint_follows_the_file(tmp_path):
    image = ImageFile(tmp_path / "a.png")
    Image.new("RGB", (4, 4)).save(image.path)
    before = image.fingerprint()
    assert image.fingerprint() == before
    Image.fromarray(NOISE).save(image.path)
    assert image.fingerprint() != before
