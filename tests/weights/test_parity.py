"""The backbones against timm and transformers, with the published weights from the hub."""

import jax
import numpy as np
import pytest

from yolov1_jax.backends import Backend
from yolov1_jax.config import Head
from yolov1_jax.models.backbones import BACKBONES
from yolov1_jax.models.network import Architecture, Network
from yolov1_jax.weights import pretrained
from yolov1_jax.weights.model import nest

pytestmark = pytest.mark.slow

# `summary(torch_maps(name, side))`, so that parity is also checked without PyTorch.
# DINOv2 has positions for 518 pixels, and resizes them for any other side.
SUMMARIES = {
    ("resnet18", 64): [1.42103, 0.14722, 0.06816, -0.45913],
    ("resnet34", 64): [1.80108, 0.73558, -0.35536, -1.00314],
    ("resnet50", 64): [-1.25587, 0.0762, -0.13327, 2.10605],
    ("convnext_atto", 64): [0.32925, 0.65601, -1.35772, 1.04885],
    ("convnext_tiny", 64): [0.00095, -0.26833, -1.18684, -0.22241],
    ("mobilenetv4_small", 64): [0.04303, 0.20307, 2.58824, -0.93182],
    ("dinov2_small", 112): [2.3251, 1.51832, 1.43582, 0.43034],
    ("dinov2_small", 518): [1.0048, -0.35174, 0.9071, 1.10432],
}


def image(side):
    return np.random.RandomState(0).randint(0, 256, (1, side, side, 3)).astype(np.uint8)


def summary(maps):
    """One number for each map, which depends on every value and on its place."""
    return [(x * np.random.RandomState(1).randn(*x.shape)).sum() / x.size**0.5 for x in maps]


def torch_maps(name, side):
    """Four maps, each standardised over its channels as the head receives them."""
    torch = pytest.importorskip("torch")
    source = BACKBONES[name].pretrained
    pixels = (image(side) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    inputs = torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        if name.startswith("dinov2"):
            model = pytest.importorskip("transformers").Dinov2Model.from_pretrained(source).eval()
            states = model(inputs, output_hidden_states=True).hidden_states[6::2]
            maps = [model.layernorm(x)[:, 1:].unflatten(1, (side // 14, -1)) for x in states]
        else:
            create = pytest.importorskip("timm").create_model
            model = create(source.removeprefix("timm/"), pretrained=True, features_only=True)
            maps = [x.permute(0, 2, 3, 1) for x in model.eval()(inputs)[-4:]]
        return [torch.nn.functional.layer_norm(x, x.shape[-1:]).numpy() for x in maps]


def our_maps(name, side, backend):
    network = Network(Architecture(name, 4, Head("conv", width=8), image_size=side), backend)
    weights = pretrained.read_backbone(name, pretrained.locate(BACKBONES[name].pretrained))
    features = jax.jit(lambda *arguments: network.apply(*arguments, method="features"))
    return jax.device_get(features(nest(weights), image(side)))


@pytest.mark.parametrize(("name", "side"), SUMMARIES)
def test_against_stored_numbers(name, side):
    found = summary(our_maps(name, side, Backend("cpu")))
    np.testing.assert_allclose(found, SUMMARIES[name, side], atol=2e-4)


@pytest.mark.parametrize(("name", "side"), SUMMARIES)
def test_against_pytorch(name, side):
    expected = torch_maps(name, side)
    np.testing.assert_allclose(summary(expected), SUMMARIES[name, side], atol=2e-4)
    for ours, theirs in zip(our_maps(name, side, Backend()), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
