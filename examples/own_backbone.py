"""Train, save and load a detector on a Flax backbone of your own."""

import flax.linen as nn

import yolov1_jax as yolo


class Tiny(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        x = images
        for features, stride in ((24, 4), (48, 2), (64, 2)):
            x = nn.Conv(features, (stride + 1, stride + 1), stride, use_bias=False)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        return x


# The model file holds only this name, so register it in every program that loads the file.
yolo.register_backbone("tiny", Tiny)
config = yolo.load_config("shapes", epochs=3, **{"backbone.name": "tiny"})
yolo.train(config, workdir="runs/own-backbone")

detector = yolo.Detector.load("runs/own-backbone")
score = yolo.evaluate(detector, "shapes", split="test").map
print(f"mAP {score:.2f}")
