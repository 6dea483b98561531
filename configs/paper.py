"""The paper's network, loss and schedule.

The paper starts from 20 layers trained on ImageNet. To do the same, add
`--config.backbone.weights=extraction.conv.weights`.
"""

from yolov1_jax.config import Config, Optimizer


def get_config() -> Config:
    return Config(
        data="tfds:voc",
        train_split="trainval",
        epochs=135,
        batch_size=64,
        # Darknet descends half of this loss, so its rate of 0.01 is halved here, and its
        # decay of 0.0005 is doubled, which makes the same update.
        optimizer=Optimizer(
            "sgd", learning_rate=5e-3, schedule="steps", momentum=0.9, weight_decay=1e-3
        ),
    )
