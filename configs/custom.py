"""The start of the recipe for your own data. `yolov1 train --data PATH` sizes it to the data."""

from yolov1_jax.config import Augment, Backbone, Config, Grid, Head, Loss, Optimizer


def get_config() -> Config:
    return Config(
        epochs=30,
        batch_size=8,
        image_size=448,
        backbone=Backbone("dinov2_small", frozen=True, stages=4),
        cached_views=4,
        head=Head("conv", width=128, depth=3),
        grid=Grid(size=32, boxes=1, neighbours=1.0),
        loss=Loss(no_object=1, classes=0.7, boxes="iou", scores="cross_entropy"),
        # No flips or mosaics: they would spoil text, and classes that depend on their place.
        augment=Augment(flip=False, zoom=1.3, min_visible=0.25),
        optimizer=Optimizer(learning_rate=2e-3, clip_norm=10),
    )
