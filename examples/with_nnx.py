"""The network as a Flax NNX module, through Flax's bridge."""

import jax
import optax
from flax import nnx

import yolov1_jax as yolo

dataset = yolo.load_dataset("shapes")
config = yolo.load_config("shapes", **{"grid.classes": len(dataset.classes)})
network, variables = yolo.create_network(config, jax.random.key(0))
batches = list(dataset.batches("train", batch_size=16, image_size=config.image_size))

model = nnx.bridge.ToNNX(network, rngs=nnx.Rngs(0)).lazy_init(batches[0].images)
# `lazy_init` draws random weights. These may be pretrained.
nnx.update(model, variables["params"])
nnx.update(model, variables["batch_stats"])
optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)


@nnx.jit
def step(model, optimizer, batch):
    targets = yolo.encode_targets(batch.boxes, batch.labels, config.grid)

    def objective(model):
        predictions = model(batch.images, train=True, mutable=["batch_stats"])
        return yolo.yolo_loss(predictions, targets, config.grid, config.loss)

    loss, gradients = nnx.value_and_grad(objective)(model)
    optimizer.update(model, gradients)
    return loss


losses = [float(step(model, optimizer, batch)) for batch in batches]
print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}")
