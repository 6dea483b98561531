"""The `yolov1` command, from process start."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import inputs, processes
from benchmarks.ours.detection import model_file
from benchmarks.work import Job, Row, Work
from yolov1_jax.data.load import load_dataset
from yolov1_jax.weights.model_file import load_model

# What the installed script does, so that a checkout is enough.
yolov1 = partial(
    processes.python, "-c", "from yolov1_jax.cli import main; raise SystemExit(main())"
)


def usage(job: Job) -> Work:
    return Work({"from process start": Row({"": partial(yolov1, "--help")})})


def predict(job: Job, network: str, size: int, photos: int = 0, frames: int = 0) -> Work:
    model, folder = model_file(job, network, size), Path(tempfile.mkdtemp(dir=job.scratch))
    run, classes = partial(yolov1, "predict", "--model", model, "--json"), load_model(model).classes
    with job.compiling():  # fills the compilation cache, as a first use does
        detections = processes.printed_detections(run, job.data, folder, classes)
    sources = inputs.sources(folder, job.data, photos, frames)
    rows = {name: Row({"": partial(run, path)}, n, turns=2) for name, (path, n) in sources.items()}
    return Work(rows, detections=detections)


def evaluate(job: Job, network: str, size: int) -> Work:
    data = inputs.devkit(job.scratch, 64 if job.quick else 512)
    model, images = model_file(job, network, size), len(load_dataset(str(data)).splits["val"])
    run = partial(yolov1, "eval", "--model", model, "--data", data, "--split", "val")
    with job.compiling():
        run("--no-files")
    calls = {
        "scores": partial(run, "--no-files"),
        "with its report": partial(run, "--out", job.scratch / "eval"),
    }
    return Work({name: Row({"": call}, images, turns=2) for name, call in calls.items()})
