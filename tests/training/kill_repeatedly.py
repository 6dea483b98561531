"""Run `yolov1 ARGUMENTS` again and again, and end each run with SIGKILL at another moment.

The runs are forks, which saves importing everything each time.
"""

import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

from safetensors.numpy import load_file

import yolov1_jax.cli.train  # noqa: F401
from yolov1_jax.cli import main

FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")
OFTEN = ["--config.checkpoint_seconds=0"]
chance = random.Random(0)
# A part of a path, which file operation on it sets off the kill, how much later, and options.
MOMENTS = [
    ("open .rows.unfinished", 1, 0.002, []),
    ("rename .rows.unfinished", 2, 0, []),
    ("rename config.json.unfinished", 1, 0, []),
    ("open model.safetensors.unfinished", 1, 0.0005, []),
    ("rename model.safetensors.unfinished", 1, 0, []),
    ("rename checkpoints/", 1, 0, OFTEN),
    ("remove ", 12, 0, OFTEN),  # amid the deletion of an old checkpoint
    *((" ", chance.randint(5, 90), chance.uniform(0, 0.02), OFTEN) for _ in range(12)),
    ("rename report.html.unfinished", 1, 0, []),
]


def kill_after(delay):
    time.sleep(delay)
    os.kill(os.getpid(), signal.SIGKILL)


def run_until(moment, count, delay, options):
    operation, name = moment.split(" ")
    seen = []

    def watch(event, details):
        if event not in FILE_EVENTS or operation not in event:
            return
        path = str(details[0])
        if name in path and (operation or path.startswith(str(workdir))):
            seen.append(path)
            if len(seen) == count:
                threading.Thread(target=kill_after, args=[delay]).start() if delay else kill_after(
                    0
                )

    sys.addaudithook(watch)
    return main([*sys.argv[1:], *options])


workdir = Path(next(x for x in sys.argv if x.startswith("--workdir=")).partition("=")[2])
for moment in MOMENTS:
    if (child := os.fork()) == 0:
        os._exit(run_until(*moment))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    # Whatever has its final name is whole.
    if (workdir / "model.safetensors").exists():
        load_file(workdir / "model.safetensors")
    if (workdir / "config.json").exists():
        json.loads((workdir / "config.json").read_text())
