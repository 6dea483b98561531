"""How long a detector takes for one image on this machine."""

import statistics
from time import perf_counter
from typing import NamedTuple

from yolov1_jax.data.images import ImageLike, read_image
from yolov1_jax.inference.detector import Detector
from yolov1_jax.runtime.prefetch import THREADS

_FEWEST_CALLS, _MOST_CALLS = 3, 50
_ENOUGH_SECONDS = 1.0


class Speed(NamedTuple):
    milliseconds: float
    size: tuple[int, int]  # the image's width and height
    machine: str

    def __str__(self) -> str:
        width, height = self.size
        return (
            f"{self.milliseconds:,.1f} ms for a {width}×{height} image, "
            f"or {1000 / self.milliseconds:,.1f} a second, in {self.machine}"
        )


def measure_speed(detector: Detector, image: ImageLike) -> Speed:
    """The median time from the decoded image to its boxes, one call after another."""
    pixels, size = read_image(image)
    detector(pixels)  # compiles
    seconds: list[float] = []
    while len(seconds) < (_MOST_CALLS if sum(seconds) < _ENOUGH_SECONDS else _FEWEST_CALLS):
        started = perf_counter()
        detector(pixels)
        seconds.append(perf_counter() - started)
    return Speed(1000 * statistics.median(seconds), size, _machine(detector))


def _machine(detector: Detector) -> str:
    cores = f"{THREADS} CPU core{'s' * (THREADS > 1)}"
    if detector.is_exported:
        return f"ONNX Runtime on {cores}"
    import jax

    device = jax.local_devices()[0]
    return f"JAX on {cores if device.platform == 'cpu' else device.device_kind}"
