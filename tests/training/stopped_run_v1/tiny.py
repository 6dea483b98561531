from yolov1_jax.config import Backbone, Config, Grid, Head


def get_config():
    return Config(
        epochs=8,
        batch_size=8,
        image_size=32,
        precision="float32",
        backbone=Backbone("mini", frozen=True),
        init_from="earlier.safetensors",
        head=Head(hidden=16, dropout=0.1),
        grid=Grid(size=2),
    )
