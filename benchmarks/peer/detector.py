"""From uint8 arrays to boxes, with torchvision's NMS. It needs no JAX."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from benchmarks.peer.network import Network
from yolov1_jax.runtime.prefetch import CORES

_THREADS = min(CORES, 8)
_POOL = ThreadPoolExecutor(_THREADS)


def candidates(network: Network, pixels: Tensor) -> Tensor:
    """(N, M, 6): every box, with its best score and that class."""
    centres, sizes, confidences, classes = network(pixels)
    steps = torch.arange(centres.shape[1], device=pixels.device)
    corners = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[:, :, None]
    centres, half = (centres + corners) / len(steps), sizes.abs() / 2
    scores = confidences.clamp(min=0)[..., None] * classes[..., None, :]
    best, labels = scores.max(-1, keepdim=True)
    return torch.cat([centres - half, centres + half, best, labels.float()], -1).flatten(1, 3)


def stretch(image: np.ndarray, size: int, out: np.ndarray | None = None) -> np.ndarray:
    """The model's own preprocessing: halve the long sides, then interpolate."""
    while max(image.shape[:2]) >= 2 * size:
        fy, fx = (0.5 if side >= 2 * size else 1.0 for side in image.shape[:2])
        image = cv2.resize(image, None, fx=fx, fy=fy, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, (size, size), dst=out)


class Detector:
    """Runs `forward` on batches of one size. On a GPU, that is a CUDA graph."""

    @torch.no_grad()
    def __init__(self, forward: Callable, size: int, batch: int, device: torch.device) -> None:
        self._forward, self._size, self._on_gpu = forward, size, device.type == "cuda"
        self._input = torch.zeros((batch, size, size, 3), dtype=torch.uint8, device=device)
        if self._on_gpu:
            forward(self._input)
            self._copies, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            torch.cuda.synchronize()
            with torch.cuda.stream(self._copies):  # a graph wants a warm-up on a side stream
                forward(self._input)
            torch.cuda.synchronize()
            with torch.cuda.graph(
                self._graph, stream=self._copies, capture_error_mode="thread_local"
            ):
                self._output = forward(self._input)

    @torch.no_grad()
    def __call__(self, images: np.ndarray | list[np.ndarray], threshold: float) -> list[np.ndarray]:
        """Each image's (K, 6) detections, with boxes in its own pixels."""
        images = images if isinstance(images, list) else [images]
        batch = len(self._input)
        groups = [images[start : start + batch] for start in range(0, len(images), batch)]
        launched = [self._launch(group) for group in groups]
        found = []
        for group, (rows, done) in zip(groups, launched, strict=True):
            if done is not None:
                done.synchronize()
            found += _suppress(rows.numpy()[: len(group)], group, threshold)
        return found

    def _launch(self, images: list[np.ndarray]) -> tuple[Tensor, "torch.cuda.Event | None"]:
        staged = torch.empty(self._input.shape, dtype=torch.uint8, pin_memory=self._on_gpu)
        slots = staged.numpy()

        def stage(first: int) -> None:
            for image, slot in zip(images[first::_THREADS], slots[first::_THREADS], strict=False):
                if image.shape == slot.shape:
                    np.copyto(slot, image)
                else:
                    stretch(image, self._size, slot)

        if len(images) == 1:
            stage(0)
        else:
            list(_POOL.map(stage, range(_THREADS)))
        if not self._on_gpu:
            return self._forward(staged), None
        if len(staged) > 1:  # this copy overlaps the batch before
            with torch.cuda.stream(self._copies):
                staged = staged.cuda(non_blocking=True)
            torch.cuda.current_stream().wait_stream(self._copies)
            staged.record_stream(torch.cuda.current_stream())
        self._input.copy_(staged, non_blocking=True)
        self._graph.replay()
        rows = torch.empty(self._output.shape, pin_memory=True)
        rows.copy_(self._output, non_blocking=True)
        return rows, torch.cuda.current_stream().record_event()


def _suppress(rows: np.ndarray, images: list[np.ndarray], threshold: float) -> list[np.ndarray]:
    """One NMS call for the batch, on the host: so few boxes are not worth a GPU's round trips."""
    owners, places = np.nonzero(rows[..., 4] > threshold)
    rows = rows[owners, places].astype(np.float64)  # NMS moves the groups far apart
    groups = rows[:, 5] * len(images) + owners
    kept = batched_nms(*map(torch.from_numpy, (rows[:, :4], rows[:, 4], groups)), 0.4).numpy()
    kept = kept[np.argsort(owners[kept], kind="stable")]
    rows, owners = rows[kept], owners[kept]
    sizes = np.array([image.shape[1::-1] * 2 for image in images])
    rows[:, :4] = rows[:, :4].clip(0, 1) * sizes[owners]
    return np.split(rows, np.searchsorted(owners, np.arange(1, len(images))))
