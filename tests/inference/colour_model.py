"""A model with weights set by hand, so that its detections can be worked out on paper."""

import numpy as np

from yolov1_jax.config import Head
from yolov1_jax.core.grid import Grid
from yolov1_jax.models.network import Architecture, variable_shapes
from yolov1_jax.weights.model import Model, flatten

CLASSES = ("红色 box", "=1+1", "third, unused")
RED, BLUE, PURPLE = (255, 0, 0), (0, 0, 255), (255, 0, 255)
# In an image of 200×100 pixels. The blue box reaches past the right edge, and is clipped.
RED_BOX, BLUE_BOX = [30, 10, 70, 40], [90, 65, 200, 85]
RED_SCORE, BLUE_SCORE = 0.9, 0.6


def colour_model():
    """Class 0 in the top left cell if the image is red, class 1 at bottom right if blue."""
    grid = Grid(size=2, boxes=1, classes=3)
    architecture = Architecture(
        "mini", head=Head(hidden=0), grid=grid, image_size=32, sizes="none", prior=False
    )
    weights = {
        name: np.full(array.shape, name.endswith(("/scale", "/var")), np.float32)
        for name, array in flatten(variable_shapes(architecture)).items()
    }
    for layer in range(5):  # each passes the three colours on
        weights[f"params/backbone/conv{layer}/kernel"][1, 1, :3, :3] = np.eye(3)
    cells = weights["params/head/output/bias"].reshape(2, 2, 8)
    cells[0, 0] = [0.5, 0.5, 0.2, 0.3, 0, RED_SCORE, 0.5, 0.4]
    cells[1, 1] = [0.5, 0.5, 0.6, 0.2, 0, 0, BLUE_SCORE, 0]
    confidences = weights["params/head/output/kernel"].reshape(-1, 2, 2, 8)[..., 4]
    confidences[0, 0, 0] = confidences[2, 1, 1] = 1
    return Model(architecture, CLASSES, weights, threshold=0.3, precision="float32")


def image(colour, width=200, height=100):
    return np.full((height, width, 3), colour, np.uint8)
