"""A training loop of your own, around the network, the encoder and the loss."""

import jax
import optax

import yolov1_jax as yolo

dataset = yolo.load_dataset("shapes")  # or a folder
config = yolo.load_config("shapes", **{"grid.classes": len(dataset.classes)})
network, variables = yolo.create_network(config, jax.random.key(0))
optimizer = optax.adam(1e-3)


@jax.jit
def step(variables, optimizer_state, batch, key):
    targets = yolo.encode_targets(batch.boxes, batch.labels, config.grid)

    def objective(params):
        predictions, statistics = network.apply(
            variables | {"params": params},
            batch.images,
            train=True,
            mutable=["batch_stats"],
            rngs={"dropout": key},
        )
        return yolo.yolo_loss(predictions, targets, config.grid, config.loss), statistics

    (loss, statistics), gradients = jax.value_and_grad(objective, has_aux=True)(variables["params"])
    updates, optimizer_state = optimizer.update(gradients, optimizer_state)
    params = optax.apply_updates(variables["params"], updates)
    return {"params": params, **statistics}, optimizer_state, loss


optimizer_state, losses = optimizer.init(variables["params"]), []
batches = dataset.batches("train", batch_size=16, image_size=config.image_size)
for index, batch in enumerate(batches):
    variables, optimizer_state, loss = step(
        variables, optimizer_state, batch, jax.random.key(index)
    )
    losses.append(float(loss))
print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}")
