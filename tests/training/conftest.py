import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image, ImageDraw

from yolov1_jax.cli import main
from yolov1_jax.training.results import Results

# 21 images make 3 steps an epoch, the last one short, and divide among no number of devices.
SPLITS = {"train": 21, "val": 21, "test": 3}
CONFIG = """
from yolov1_jax.config import Backbone, Config, Grid, Head, Optimizer

def get_config():
    return Config(
        epochs=4, batch_size=8, image_size=32, precision="float32", eval_every=2, log_every=2,
        backbone=Backbone("mini"), head=Head(hidden=16, dropout=0.1), grid=Grid(size=2),
        optimizer=Optimizer(learning_rate=3e-3),
    )
"""


class Project:
    """A tiny dataset and config, and ways to train on them."""

    def __init__(self, root):
        self.root, self.data, self.config = root, root / "data", root / "tiny.py"
        self.config.write_text(CONFIG)
        for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
            (self.data / folder).mkdir(parents=True)
        places = iter(np.random.default_rng(0).permutation(19 * 19).tolist())  # no two are alike
        for split, count in SPLITS.items():
            ids = [f"{split}{index:02}" for index in range(count)]
            (self.data / f"ImageSets/Main/{split}.txt").write_text("\n".join(ids))
            for index, id in enumerate(ids):
                left, top = (1 + side for side in divmod(next(places), 19))
                self.draw(id, [(("red", "blue")[index % 2], left, top, left + 26, top + 20)])

    def draw(self, id, objects, size=(48, 40)):
        image = Image.new("RGB", size, "white")
        for colour, *box in objects:
            ImageDraw.Draw(image).rectangle(box, colour)
        image.save(self.data / f"JPEGImages/{id}.jpg")
        self.label(id, objects)

    def label(self, id, objects):
        one = (
            "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
            "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
        )
        xml = "".join(one.format(*values) for values in objects)
        (self.data / f"Annotations/{id}.xml").write_text(f"<annotation>{xml}</annotation>")

    def command(self, run="run", **changes):
        """`optimizer__name="sgd"` stands for `--config.optimizer.name=sgd`."""
        places = [f"--config={self.config}", f"--data={self.data}", f"--workdir={self.root / run}"]
        options = [f"--config.{k.replace('__', '.')}={v}" for k, v in changes.items()]
        return ["train", *places, *options]

    def train(self, run="run", report=False, **changes):
        """Train in this process, and by default without the slow report."""
        with pytest.MonkeyPatch.context() as patch:
            if not report:
                patch.setattr(Results, "report", lambda *_: None)
            return main(self.command(run, **changes))

    def rows(self, key, run="run"):
        """[(step, value)] from the whole lines of metrics.jsonl."""
        file = self.root / run / "metrics.jsonl"
        rows = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
        return [(row["step"], row[key]) for row in rows if key in row]

    def contents(self, run="run"):
        files = (x for x in (self.root / run).rglob("*") if x.is_file() and x.name != ".lock")
        return {file: file.read_bytes() for file in files}

    def saved_steps(self, run="run"):
        names = os.listdir(self.root / run / "checkpoints")
        return sorted(int(name) for name in names if name.isdigit())

    def model(self, run="run"):
        return safetensors.numpy.load_file(self.root / run / "model.safetensors")

    def checkpoint(self, run="run"):
        """The arrays of the latest checkpoint, read by Orbax alone."""
        import orbax.checkpoint as ocp

        latest = self.root / run / "checkpoints" / str(self.saved_steps(run)[-1])
        return ocp.PyTreeCheckpointer().restore(latest / "state")

    def assert_same_run(self, other, run="run", other_run="run"):
        np.testing.assert_equal(self.checkpoint(run), other.checkpoint(other_run))
        np.testing.assert_equal(self.model(run), other.model(other_run))
        assert self.rows("map", run) == other.rows("map", other_run)
        steps = [step for step, _ in self.rows("loss", run)]
        assert steps == sorted({*steps, *dict(other.rows("loss", other_run))})

    def wait_for_step(self, step, process, run="run"):
        while not any(logged >= step for logged, _ in self.rows("loss", run)):
            assert process.poll() is None, process.communicate()[1]
            time.sleep(0.01)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def finished(new_project):
    """A project whose run has ended, on 8 devices. Tests must not change it."""
    project = new_project()
    assert project.train(report=True) == 0
    return project


@pytest.fixture
def used(project, finished):
    """A project with its own copy of a finished run, whose data has therefore moved."""
    shutil.copytree(finished.root / "run", project.root / "run")
    return project


class Process(subprocess.Popen):
    def finish(self, status=0, timeout=600):
        """Wait for this exit status, and return standard output and error."""
        out, err = self.communicate(timeout=timeout)
        assert self.returncode == status, err
        assert "Traceback" not in err, err
        return out, err


@pytest.fixture(scope="session")
def spawn(tmp_path_factory):
    """Start real processes, which share their compiled programs."""
    compiled, started = tmp_path_factory.mktemp("compiled"), []

    def start(words, devices=1, script=None, **environment):
        code = "import sys; from yolov1_jax.cli import main; sys.exit(main())"
        environment = os.environ | environment
        environment |= {
            "JAX_PLATFORMS": "cpu",
            "XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}",
            "JAX_COMPILATION_CACHE_DIR": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(compiled)),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [sys.executable, *([script] if script else ["-c", code]), *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(Process(command, env=environment, cwd=compiled, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
