import dataclasses
import runpy

import jax
import numpy as np
import pytest

from yolov1_jax import Detector, Grid, UserError
from yolov1_jax.config import Backbone, Config, Head
from yolov1_jax.models import backbones
from yolov1_jax.models.darknet import Layer
from yolov1_jax.models.network import Architecture
from yolov1_jax.training.initial import given_weights
from yolov1_jax.weights import darknet

# Darknet's networks in small: 12 pixels become 3×3 cells of two boxes.
LAYERS = (Layer(3, 4, pool=True), Layer(3, 5, stride=2))
IMAGE = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)


def as_grid(flat, side, boxes):
    """Darknet's three blocks of outputs in the layout and units of targets."""
    classes, confidences, places = np.split(flat, np.cumsum([side**2 * 20, side**2 * boxes]))
    cells = []
    for cell in range(side**2):
        for box in range(cell * boxes, (cell + 1) * boxes):
            cells += [*places[4 * box : 4 * box + 4], confidences[box]]
        cells += list(classes[20 * cell : 20 * cell + 20])
    return np.reshape(cells, (side, side, -1))


def raw(predictions, boxes):
    """Predictions with the square roots of their sizes, which is what Darknet emits."""
    sizes = [5 * box + channel for box in range(boxes) for channel in (2, 3)]
    roots = np.sign(predictions) * np.sqrt(np.abs(predictions))
    return np.where(np.isin(np.arange(predictions.shape[-1]), sizes), roots, predictions)


def small_network(transposed):
    """The numbers of a file, and the output that NumPy computes from them in Darknet's layout."""
    rng, stored = np.random.default_rng(1), []

    def take(*shape, low=-0.5):
        stored.append(rng.uniform(low, 0.5, shape).astype("<f4"))
        return stored[-1]

    def patches(x):
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1)))
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))

    x = IMAGE.transpose(2, 0, 1) / 255
    for _, filters, stride, pool in LAYERS:
        bias, scale, mean = take(3, filters, 1, 1)
        variance = take(filters, 1, 1, low=0.01)
        x = np.einsum("iyxhw,oihw->oyx", patches(x), take(filters, len(x), 3, 3))
        x = (x[:, ::stride, ::stride] - mean) / (np.sqrt(variance) + 1e-6) * scale + bias
        x = np.maximum(x, 0.1 * x)
        x = x.reshape(filters, 6, 2, 6, 2).max(axis=(2, 4)) if pool else x
    x = take(2, 3, 3) + np.einsum("iyxhw,yxoihw->oyx", patches(x), take(3, 3, 2, 5, 3, 3))
    x = np.maximum(x, 0.1 * x).ravel()
    output = take(270) + (x @ take(18, 270) if transposed else take(270, 18) @ x)
    return b"".join(array.tobytes() for array in stored), output


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ([0, 1, 0, 64], "yolov1.weights"),
        ([0, 2, 0, 64, 0], "我的 模型.WEIGHTS"),
        ([1, 0, 0, 64, 0], "major.weights"),
        ([0, 1001, 0, 64], "transposed.weights"),
    ],
)
def test_a_small_network_against_numpy(tmp_path, monkeypatch, header, name):
    numbers, expected = small_network(transposed=header[1] > 1000)
    monkeypatch.setitem(backbones.BACKBONES, "small", backbones._darknet(LAYERS, batch_norm=True))
    architecture = Architecture("small", 1, Head(local=2, hidden=0), Grid(3), 12, prior=False)
    monkeypatch.setitem(darknet._DETECTORS, 16 + len(numbers), ("small", LAYERS, architecture))
    (tmp_path / name).write_bytes(np.array(header, "<i4").tobytes() + numbers)
    predictions = Detector.load(tmp_path / name).predictions(IMAGE)
    np.testing.assert_allclose(raw(predictions, 2), as_grid(expected, 3, 2), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "boxes"), [("tiny", 2), ("full", 3)])
def test_darknet_reference(shared, tmp_path, variant, boxes):
    maker = runpy.run_path(str(shared / "reference/make_darknet_weights.py"))
    path = tmp_path / "any name.weights"
    maker["write"](variant, path)
    detector = Detector.load(path)
    path.unlink()
    pixels = maker["probe_image"]()[None] * 255
    predictions = np.asarray(jax.jit(detector.network.apply)(detector.variables, pixels))[0]
    expected = np.load(shared / "reference/darknet_forward.npz")[variant]
    np.testing.assert_allclose(raw(predictions, boxes), as_grid(expected, 7, boxes), atol=0.002)
    assert (detector.classes[0], detector.classes[14]) == ("aeroplane", "person")


@pytest.mark.slow
def test_the_file_with_two_boxes_is_recognised(tmp_path):
    with (tmp_path / "two.weights").open("wb") as file:
        file.truncate(777_018_888)
    model = darknet.read_detector(tmp_path / "two.weights")
    assert model.architecture.grid == Grid()
    assert 16 + sum(value.nbytes for value in model.weights.values()) == 777_018_888


@pytest.mark.parametrize("size", [0, 7, 1234])
def test_a_wrong_size_lists_the_right_ones(tmp_path, size):
    (tmp_path / "cut.weights").write_bytes(bytes(size))
    message = rf"cut.weights has {size:,} bytes.*789,312,988 \(yolov1.weights\).*108,399,816"
    with pytest.raises(UserError, match=message):
        Detector.load(tmp_path / "cut.weights")


def test_the_papers_network_starts_from_the_extraction_file(tmp_path):
    numbers = np.random.default_rng(0).random((89_721_616 - 16) // 4, np.float32)
    path = tmp_path / "extraction.conv.weights"
    path.write_bytes(np.array([0, 1, 0, 0], "<i4").tobytes() + numbers.tobytes())
    bias, scale, mean, variance = numbers[: 4 * 64].reshape(4, 64)
    first = numbers[4 * 64 :][: 64 * 3 * 49].reshape(64, 3, 7, 7).transpose(2, 3, 1, 0)
    last = numbers[-1024 * 512 * 9 :].reshape(1024, 512, 3, 3).transpose(2, 3, 1, 0)

    config = Config(backbone=Backbone("paper_batch_norm", str(path)))
    weights = given_weights(config, darknet.VOC_CLASSES)
    assert len(weights) == 20 * 5
    np.testing.assert_array_equal(weights["batch_stats/backbone/conv0/norm/mean"], mean)
    assert np.array_equal(weights["params/backbone/conv19/kernel"], last)

    config = dataclasses.replace(config, backbone=Backbone("paper", str(path)))
    weights = given_weights(config, darknet.VOC_CLASSES)
    assert len(weights) == 20 * 2
    factor = scale / (np.sqrt(variance) + 1e-6)
    np.testing.assert_allclose(weights["params/backbone/conv0/kernel"], first * factor, rtol=1e-5)
    np.testing.assert_allclose(
        weights["params/backbone/conv0/bias"], bias - mean * factor, atol=1e-5
    )
    path.unlink()
