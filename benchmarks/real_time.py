"""One VOC-sized array to boxes with the real-time model, in turn with YOLO11n at 320 px.

The peer is a timing of its resize and its network, without NMS. Its weights are random. It is
AGPL, so export it in an environment of its own:

    yolo export model=yolo11n.yaml format=onnx imgsz=320
    python -m benchmarks.real_time --data VOCdevkit --peer yolo11n.onnx
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
import openvino

from benchmarks import inputs, processes
from yolov1_jax import Detector

Call = Callable[[np.ndarray], Any]
_IMAGES, _TURNS, _PEER_SIZE = 40, 9, 320
_COMMAND = "-c", "from yolov1_jax.cli import main; raise SystemExit(main())"


def in_onnx_runtime(path: Path) -> Call:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda array: session.run(None, {name: array})


def in_openvino(path: Path, **settings: str) -> Call:
    request = openvino.compile_model(path, "CPU", settings).create_infer_request()
    return partial(request.infer, share_inputs=True, share_outputs=True)


RUNTIMES: dict[str, Callable[[Path], Call]] = {
    "ONNX Runtime": in_onnx_runtime,
    "OpenVINO": in_openvino,
    "OpenVINO, float32": partial(in_openvino, INFERENCE_PRECISION_HINT="f32"),
}


def after_resizing(network: Call) -> Call:
    def call(image: np.ndarray) -> Any:
        planes = np.stack(cv2.split(cv2.resize(image, (_PEER_SIZE, _PEER_SIZE))))
        return network(planes[None] * np.float32(1 / 255))

    return call


def milliseconds(calls: dict[Any, Call], images: list[np.ndarray]) -> dict[Any, np.ndarray]:
    """Each call's mean in each turn."""
    turns: dict[Any, list[float]] = {name: [] for name in calls}
    for _ in range(1 + _TURNS):
        for name, call in calls.items():
            time.sleep(0.2)  # for the last runtime's threads to stop spinning
            call(images[0])
            started = time.perf_counter()
            for image in images:
                call(image)
            turns[name].append(1000 * (time.perf_counter() - started) / len(images))
    return {name: np.array(times[1:]) for name, times in turns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a VOCdevkit")
    parser.add_argument("--peer", type=Path, required=True, help="YOLO11n as ONNX")
    parser.add_argument("--model", default="voc_fast")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the exports, to reuse them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        for name, options in {"float": [], "int8": ["--int8", "--data", args.data]}.items():
            if not (file := folder / f"{name}.onnx").exists():
                processes.python(
                    *_COMMAND, "export", "--model", args.model, "--out", file, *options
                )
        compare(args.model, folder, args.peer, args.data)


def compare(model: str, exports: Path, peer: Path, data: Path) -> None:
    calls: dict[tuple[str, str], Call] = {("Detector in JAX", "ONNX Runtime"): Detector.load(model)}
    for runtime, load in RUNTIMES.items():
        calls["YOLO11n", runtime] = after_resizing(load(peer))
        for name in ("float", "int8"):
            calls[f"{name} export", runtime] = load(exports / f"{name}.onnx")
    for name in ("float", "int8"):
        calls[f"Detector on the {name} export", "ONNX Runtime"] = Detector.load(
            exports / f"{name}.onnx"
        )
    times = milliseconds(calls, inputs.arrays(data, _IMAGES, None))
    print("| What | The peer runs in | ms | Ratio (range) |\n|---|---|---|---|")
    for (name, runtime), ours in times.items():
        low, middle, high = np.quantile(times["YOLO11n", runtime] / ours, [0, 0.5, 1])
        ratio = f"{middle:.2f} ({low:.2f} to {high:.2f})"
        print(f"| {name} | {runtime} | {np.median(ours):.2f} | {ratio} |")

    seconds, photo = [], inputs.jpeg_files(data, 1)[0]
    for _ in range(_TURNS):
        started = time.perf_counter()
        processes.python(*_COMMAND, "predict", "--model", exports / "float.onnx", photo)
        seconds.append(time.perf_counter() - started)
    print(
        f"\npredict with the float export, from process start: {statistics.median(seconds):.2f} s"
    )


if __name__ == "__main__":
    main()
