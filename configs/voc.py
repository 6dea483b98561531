"""A pretrained convolutional backbone, the dense 7×7×30 head and the YOLOv1 loss, on VOC."""

from yolov1_jax.config import Augment, Backbone, Config, Grid, Head, Optimizer


def get_config() -> Config:
    return Config(
        data="tfds:voc",
        train_split="trainval",
        train_on_difficult=True,
        epochs=30,
        batch_size=32,
        backbone=Backbone("convnext_tiny", stages=2),
        head=Head("dense_projection", width=512, depth=2, hidden=0),
        grid=Grid(neighbours=1.0),
        augment=Augment(zoom=1.4, mosaic=0.5, min_visible=0.25),
        optimizer=Optimizer(learning_rate=5e-4, backbone_factor=0.2, warmup_epochs=2, clip_norm=10),
    )
