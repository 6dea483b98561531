"""A small network that learns generated shapes from scratch. It needs no download."""

from yolov1_jax.config import Augment, Backbone, Config, Grid, Head, Loss, Optimizer


def get_config() -> Config:
    return Config(
        data="shapes",
        epochs=10,
        batch_size=32,
        image_size=112,
        backbone=Backbone("mini"),
        head=Head("dense_projection", width=96, depth=1, hidden=0),
        grid=Grid(neighbours=1.0),
        loss=Loss(),
        augment=Augment(jitter=0.1, min_visible=0.3),
        optimizer=Optimizer(learning_rate=3e-3, clip_norm=10),
        log_every=16,
    )
