import dataclasses
import io
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

from tests.inference import colour_model as known
from tests.inference.colour_model import BLUE, PURPLE, RED, image
from yolov1_jax import Detector, UserError
from yolov1_jax.inference import jax_engine
from yolov1_jax.weights.model_file import save_model


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    save_model(known.colour_model(), run / "model.safetensors")
    return Detector.load(run)


def test_boxes_are_in_the_pixels_of_a_wide_image_by_falling_score(detector):
    found = detector(image(PURPLE))
    np.testing.assert_allclose(found.boxes, [known.RED_BOX, known.BLUE_BOX], atol=1e-3)
    np.testing.assert_allclose(found.scores, [known.RED_SCORE, known.BLUE_SCORE], atol=1e-3)
    assert found.labels.tolist() == [0, 1]
    assert found.names == ["红色 box", "=1+1"]


def test_a_box_above_the_threshold_for_three_classes_shows_its_best(detector):
    assert detector(image(RED), threshold=0.1).labels.tolist() == [0]


def test_paths_bytes_pil_images_and_arrays_agree(detector, tmp_path):
    opened = Image.fromarray(image(BLUE))
    opened.save(path := tmp_path / "图.png")
    for found in detector([path, str(path), path.read_bytes(), opened, image(BLUE)]):
        np.testing.assert_allclose(found.boxes, [known.BLUE_BOX], atol=1e-3)


def test_boxes_are_those_of_the_upright_image(detector, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(image(RED, 100, 200)).save(tmp_path / "turned.jpg", exif=exif)
    found = detector(tmp_path / "turned.jpg")
    np.testing.assert_allclose(found.boxes, [known.RED_BOX], atol=1e-3)
    assert found.draw().size == (200, 100)


def test_the_default_threshold_is_the_models_own(detector):
    dim = image((71, 0, 0))  # scores 0.25
    assert detector(dim).boxes.shape == (0, 4)
    assert len(detector(dim, threshold=0.2)) == 1


def test_class_filter(detector):
    assert detector(image(PURPLE), classes=iter(["=1+1"])).labels.tolist() == [1]
    with pytest.raises(UserError, match="no class 'dog'; it has 红色 box"):
        detector(image(PURPLE), classes=["dog"])


def test_boxes_stay_in_float32_with_a_bfloat16_network(detector):
    found = Detector(detector.model, "bfloat16")(image(RED, 20_000, 100))
    assert found.boxes.dtype == np.float32
    np.testing.assert_allclose(found.boxes, [[3000, 10, 7000, 40]], atol=0.01)


@pytest.mark.parametrize("images_per_call", [1, 4])
def test_a_stream_keeps_its_order_around_unreadable_files(detector, monkeypatch, images_per_call):
    monkeypatch.setattr(detector.engine, "images_per_call", images_per_call)
    red, blue = image(RED), image(BLUE)
    results = list(detector.stream([red, "missing.jpg", blue, blue, red, blue]))
    assert "missing.jpg" in str(results.pop(1))
    assert [found.labels.tolist() for found in results] == [[0], [1], [1], [0], [1]]


def one_buffer(colours, _):
    buffer = image(RED)
    for colour in colours:
        buffer[:] = colour
        yield buffer


def one_bgr_buffer(colours, _):
    return (frame[..., ::-1] for frame in one_buffer([c[::-1] for c in colours], _))


def one_animation(colours, folder):
    first, *others = (Image.fromarray(image(colour)) for colour in colours)
    first.save(folder / "a.gif", save_all=True, append_images=others)
    with Image.open(folder / "a.gif") as animation:
        yield from ImageSequence.Iterator(animation)


def one_file(colours, folder):
    for colour in colours:
        Image.fromarray(image(colour)).save(folder / "latest.png")
        yield folder / "latest.png"


@pytest.mark.parametrize("frames", [one_buffer, one_bgr_buffer, one_animation, one_file])
def test_each_frame_keeps_its_own_objects_and_pixels(detector, frames, tmp_path):
    colours = [RED, BLUE, PURPLE] * 4
    for detect in (detector.stream, lambda images: map(detector, images)):
        results = list(detect(frames(colours, tmp_path)))
        assert [found.labels.tolist() for found in results] == [[0], [1], [0, 1]] * 4
        assert [found[:0].draw().getpixel((0, 0)) for found in results] == colours


@pytest.mark.parametrize("images_per_call", [1, 16])
def test_a_batch_may_be_refilled_after_its_call(detector, monkeypatch, images_per_call):
    monkeypatch.setattr(detector.engine, "images_per_call", images_per_call)
    colours = [RED, BLUE, PURPLE]
    batch = np.stack([image(colour) for colour in colours])
    results = detector(batch) + detector(list(batch))
    batch[:] = 0
    assert [found.labels.tolist() for found in results] == [[0], [1], [0, 1]] * 2
    assert [found[:0].draw().getpixel((0, 0)) for found in results] == colours * 2


@pytest.mark.parametrize(
    "one",
    ["folder", b"GIF89a", image(RED), Image.new("RGB", (4, 4))],
    ids=lambda one: type(one).__name__,
)
def test_a_stream_refuses_one_image_or_a_folder_at_once(detector, one):
    with pytest.raises(UserError, match="an iterable of images"):
        detector.stream(one)


def test_an_array_of_images_gives_a_list(detector):
    batch = np.stack([image(BLUE), image(RED)])
    for given in (batch, jnp.asarray(batch)):
        assert [found.labels.tolist() for found in detector(given)] == [[1], [0]]
        assert detector(given[0]).labels.tolist() == [1]
    assert detector(batch[:0]) == []


def test_scoring_counts_a_box_for_every_class(detector):
    (found,) = detector.stream_for_scoring([image(RED)])
    np.testing.assert_allclose(found.scores, [0.9, 0.5, 0.4], atol=1e-3)
    np.testing.assert_allclose(found.boxes, [known.RED_BOX] * 3, atol=1e-3)
    with pytest.raises(UserError, match=r"missing\.jpg"):
        list(detector.stream_for_scoring(["missing.jpg"]))


def test_an_accelerators_batches_have_few_sizes_and_bounded_memory(detector, monkeypatch):
    sizes = []

    def record(network, every_class, variables, pixels, limits):
        sizes.append(len(pixels))
        return np.full((len(pixels), 1, 6), -1, np.float32)

    monkeypatch.setattr(detector.engine, "images_per_call", 64)
    monkeypatch.setattr(jax_engine, "_detect", record)
    assert len(detector([image(RED)] * 133)) == 133
    assert sorted(sizes) == [16, 64, 64]
    sizes.clear()
    assert len(detector([image(RED, 4000, 3000)] * 5)) == 5  # 36 MB each
    assert sorted(sizes) == [1, 4]


def test_a_stream_may_be_endless(detector):
    assert next(detector.stream(itertools.repeat(image(BLUE)))).names == ["=1+1"]


def test_a_call_raises_for_a_wrong_input(detector):
    with pytest.raises(UserError, match=r"missing\.jpg"):
        detector([image(RED), "missing.jpg"])
    with pytest.raises(UserError, match="RGB uint8"):
        detector(image(RED) / 255)
    with pytest.raises(UserError, match="threshold must be from 0 to 1"):
        detector(image(RED), threshold=50)


def test_a_result_shows_as_a_image_in_a_notebook(detector):
    found = dataclasses.replace(detector(image(RED)), classes=("red",))
    shown = np.asarray(Image.open(io.BytesIO(found._repr_png_())))
    assert tuple(shown[40, 50]) != RED  # the box's bottom edge
    assert tuple(shown[80, 150]) == RED
