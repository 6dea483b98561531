"""Training from JPEG files: workers decode, crop and encode, and the step does the rest."""

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from benchmarks import recipes
from benchmarks.peer import objective
from benchmarks.peer.network import Network
from benchmarks.peer.setup import placement, warmed_up
from benchmarks.work import Job, Row, Work
from yolov1_jax.config import Config
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.models.network import Architecture
from yolov1_jax.runtime.prefetch import CORES
from yolov1_jax.training.examples import pad_objects

Batch = list[Tensor]  # uint8 images, their saturation and exposure factors, and targets


class Images(torch.utils.data.Dataset):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        records = dataset.splits["train"]
        self.paths = [str(record.image) for record in records]
        self.boxes, self.labels = pad_objects(records, config.train_on_difficult)
        self.augment, self.size = config.augment, config.image_size
        cv2.setNumThreads(0)  # there is a worker on every core already

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        augment, image = self.augment, cv2.imread(self.paths[index])
        height, width = image.shape[:2]
        x0, y0, x1, y1 = (
            round(side * (edge + random.uniform(-1, 1) * augment.jitter))
            for side, edge in ((width, 0), (height, 0), (width, 1), (height, 1))
        )
        borders = (max(past, 0) for past in (-y0, y1 - height, -x0, x1 - width))
        image = image[max(y0, 0) : y1, max(x0, 0) : x1]
        image = cv2.copyMakeBorder(image, *borders, cv2.BORDER_REPLICATE)
        image = cv2.cvtColor(cv2.resize(image, (self.size, self.size)), cv2.COLOR_BGR2RGB)
        corners = self.boxes[index].reshape(-1, 2, 2) * (width, height) - (x0, y0)
        corners = (corners / (x1 - x0, y1 - y0)).clip(0, 1).astype(np.float32)
        if augment.flip and random.random() < 0.5:
            image, corners[..., 0] = cv2.flip(image, 1), 1 - corners[:, ::-1, 0]
        stays = (corners[:, 1] - corners[:, 0]).min(axis=1) >= 0.005
        labels = np.where(stays, self.labels[index], -1)
        colour = [
            random.uniform(1, most) ** random.choice((-1, 1))
            for most in (augment.saturation, augment.exposure)
        ]
        order = np.random.permutation(len(labels))
        return image, np.array(colour, np.float32), corners.reshape(-1, 4)[order], labels[order]


def collate(examples: list[tuple[np.ndarray, ...]]) -> Batch:
    images, colours, boxes, labels = default_collate(examples)
    return [images, colours, objective.encode(boxes, labels)]


class Run:
    def __init__(self, job: Job, config: Config, dataset: Dataset) -> None:
        self.device, self._dtype = placement(job)
        self._config, self._images = config, Images(config, dataset)
        self.steps_per_epoch = -(-len(self._images.paths) // config.batch_size)
        architecture, settings = Architecture.of(config), config.optimizer
        self.network = Network(architecture, recipes.random_weights(architecture)).to(self.device)
        self.parameters = list(self.network.parameters())
        groups = [
            {
                "params": [p for p in self.parameters if (p.ndim > 1) == kernels],
                "weight_decay": rate,
            }
            for kernels, rate in ((True, settings.weight_decay), (False, 0.0))
        ]
        if settings.name == "sgd":
            self._optimizer = torch.optim.SGD(
                groups, settings.learning_rate, settings.momentum, fused=True
            )
        else:
            self._optimizer = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
        statistics = [x for name, x in self.network.named_buffers() if "running" in name]
        self._tracked = [x.detach() for x in self.parameters + statistics]
        self.average = [x.clone() for x in self._tracked]
        self._step = 0

    def loss(self, images: Tensor, colours: Tensor, targets: Tensor) -> Tensor:
        saturation, exposure = colours[:, 0, None, None, None], colours[:, 1, None, None, None]
        pixels = images.float()
        value = pixels[..., :1].maximum(pixels[..., 1:2]).maximum(pixels[..., 2:])
        pixels = ((value - (value - pixels) * saturation) * exposure).clamp(0, 255)
        with torch.autocast(images.device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            predictions = self.network(pixels)
        return objective.loss(predictions, targets)

    def steps(self, loss_of: Callable[..., Tensor], batches: Iterable[Batch]) -> list[float]:
        """Each step's loss. The host waits for the device only at the end."""
        settings, pending = self._config.optimizer, []
        for batch in batches:
            loss = loss_of(*batch)
            loss.backward()
            if settings.clip_norm:
                torch.nn.utils.clip_grad_norm_(self.parameters, settings.clip_norm, foreach=True)
            self._optimizer.step()
            self._optimizer.zero_grad()
            decay = min(settings.average_decay, (1 + self._step) / (10 + self._step))
            torch._foreach_lerp_(self.average, self._tracked, 1 - decay)
            self._step += 1
            pending.append(loss.detach())
        losses = torch.stack(pending).tolist()
        if not np.isfinite(losses).all():
            raise FloatingPointError("the loss is not finite")
        return losses

    def first_batch(self) -> Batch:
        examples = [self._images[index] for index in next(self._indices())]
        return [x.to(self.device) for x in collate(examples)]

    def batches(self) -> Iterator[Batch]:
        """Endless, so that the workers never pause between epochs."""
        on_gpu = self.device.type == "cuda"
        loader = DataLoader(
            self._images,
            batch_sampler=self._indices(),
            collate_fn=collate,
            num_workers=CORES,
            persistent_workers=True,
            pin_memory=on_gpu,
            multiprocessing_context="fork",
        )
        if not on_gpu:
            yield from loader
        copies = torch.cuda.Stream()  # so that a copy overlaps the step before
        for pinned in loader:
            with torch.cuda.stream(copies):
                batch = [x.to(self.device, non_blocking=True) for x in pinned]
            torch.cuda.current_stream().wait_stream(copies)
            for x in batch:
                x.record_stream(torch.cuda.current_stream())
            yield batch

    def _indices(self) -> Iterator[list[int]]:
        shape = (self.steps_per_epoch, self._config.batch_size)
        while True:
            yield from np.resize(np.random.permutation(len(self._images.paths)), shape).tolist()


def train(job: Job, network: str, size: int, batch: int, images: int | None) -> Work:
    run = Run(job, recipes.config(network, size, batch), recipes.training_data(job, images))
    first = run.first_batch()

    def first_use(loss_of: Callable[..., Tensor]) -> Callable[[Iterable[Batch]], list[float]]:
        run.steps(loss_of, [first])
        torch.cuda.empty_cache()  # cuDNN's search leaves much behind
        return functools.partial(run.steps, loss_of)

    ways = warmed_up(job, run.loss, first_use)
    repeated = [first] * (20 if job.device == "gpu" else 1)
    step = Row(
        {way: functools.partial(ways[way], repeated) for way in ways},
        batch * len(repeated),
        turns=7,
    )
    stream = run.batches()

    if job.device == "cpu":
        next(stream)  # starts the workers; on a GPU, a whole untimed epoch does

    def epoch(way: str) -> None:
        ways[way](itertools.islice(stream, run.steps_per_epoch))

    epochs = {way: functools.partial(epoch, way) for way in ways}
    for one_way in epochs.values():  # or page faults would decide which is faster
        job.settle(one_way)
    return Work(
        {"step": step, "epoch": Row(epochs, batch * run.steps_per_epoch, turns=7, probe=step)}
    )


def updates(job: Job, network: str, precision: str) -> Work:
    """In float32, whatever the other side's `precision`."""
    run = Run(job, *recipes.without_randomness(job, network))
    start = [x.detach().clone() for x in run.parameters]
    losses = run.steps(run.loss, [run.first_batch()] * recipes.CHECKED_STEPS)
    moved = [(new - old).norm() for old, new in zip(start, run.average, strict=False)]
    return Work(numbers=[*losses, torch.stack(moved).norm().item()])
