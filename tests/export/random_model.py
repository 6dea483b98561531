"""Untrained models whose boxes depend on the image, and images to show them."""

import cv2
import numpy as np

from yolov1_jax.models.network import variable_shapes
from yolov1_jax.weights.model import Model, flatten


def random_model(architecture):
    rng = np.random.default_rng(0)

    def values(name, shape):
        noise = rng.standard_normal(shape, np.float32)
        if name.endswith("/kernel"):
            gain = 0.1 if name.split("/")[2] in ("output", "projection") else 1
            return noise * gain / float(np.prod(shape[:-1])) ** 0.5
        return noise / 10 + name.endswith(("/scale", "/var"))

    shapes = flatten(variable_shapes(architecture))
    weights = {name: values(name, array.shape) for name, array in shapes.items()}
    classes = tuple(f"类 {label}" for label in range(architecture.grid.classes))
    return Model(architecture, classes, weights, threshold=1e-4, precision="float32")


def blotches(width, height):
    coarse = np.random.default_rng(width).integers(0, 256, (9, 9, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST)
