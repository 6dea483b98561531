"""The most accurate recipe for VOC: DINOv2, fine-tuned, with one 16×16 grid. It wants a GPU."""

from yolov1_jax.config import Augment, Backbone, Config, Grid, Head, Loss, Optimizer


def get_config() -> Config:
    return Config(
        data="tfds:voc",
        train_split="trainval",
        train_on_difficult=True,
        epochs=14,
        batch_size=32,
        backbone=Backbone("dinov2_base", stages=4),
        head=Head("conv", width=384, depth=3),
        grid=Grid(size=16, boxes=1, neighbours=1.5),
        loss=Loss(no_object=1, classes=0.7, boxes="iou", scores="cross_entropy"),
        augment=Augment(zoom=1.4, mosaic=0.5, min_visible=0.25),
        optimizer=Optimizer(learning_rate=5e-4, backbone_factor=0.03, clip_norm=10),
    )
