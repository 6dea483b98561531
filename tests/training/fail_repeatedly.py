"""Fail to save, and to read, a checkpoint of many arrays. Prints each refusal's first line."""

import gc
import resource
import sys

import numpy as np
from etils import epath

from yolov1_jax.errors import UserError
from yolov1_jax.training.checkpoint import Checkpoints

folder, rounds = epath.Path(sys.argv[1]), int(sys.argv[2])
random = np.random.default_rng(0)
arrays = {f"layer{index}": random.random([8, 800, 30_000][index % 3]) for index in range(150)}


def refused(action):
    try:
        with Checkpoints(folder) as checkpoints:
            action(checkpoints)
    except UserError as error:
        print(str(error).splitlines()[0])
    gc.collect()  # asyncio reports an abandoned task when it is collected


with Checkpoints(folder) as checkpoints:
    checkpoints.save(1, arrays)
for file in folder.glob("1/state/ocdbt.process_0/d/*"):
    file.write_bytes(file.read_bytes()[:100])
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for _ in range(rounds):
    refused(lambda checkpoints: checkpoints.restore(arrays))
    refused(lambda checkpoints: checkpoints.save(2, arrays))
