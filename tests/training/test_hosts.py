"""Two processes of two CPU devices each, on loopback."""

import json
import signal
import socket
import time

import chex
import numpy as np
import pytest
import safetensors.numpy

from yolov1_jax.training.run_folder import RunFolder

pytestmark = pytest.mark.slow
# Slow, plain descent, under which rounding differences stay small.
RUN = {
    "epochs": 12,
    "eval_every": 4,
    "optimizer__name": "sgd",
    "optimizer__learning_rate": 3e-4,
}


@pytest.fixture(scope="module")
def hosts(spawn):
    def start(*commands, script=None):
        """One command for both hosts, or one for each."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
        return [spawn(commands[-i], 2, script, JAX_PROCESS_ID=str(i), **cluster) for i in (0, 1)]

    return start


@pytest.fixture(scope="module")
def unbroken(new_project, hosts):
    project = new_project()
    for host in hosts(project.command(**RUN)):
        assert "on 4 × cpu" in host.finish()[1]
    return project


def assert_gives_up_on_the_other(host):
    """Within a minute. Unless all its devices meet a reset connection, JAX's heartbeat ends it."""
    message = host.communicate(timeout=60)[1]
    assert host.returncode != 0
    assert "lost contact with another host" in message or "another task died" in message, message


def test_two_hosts_learn_what_one_does(project, unbroken, spawn):
    spawn(project.command(**RUN), devices=4).finish()
    for key in ("loss", "map"):
        np.testing.assert_allclose(unbroken.rows(key), project.rows(key), rtol=1e-3)
    chex.assert_trees_all_close(unbroken.model(), project.model(), rtol=0, atol=1e-4)


def test_one_preempted_host_stops_both_and_they_resume_exactly(project, unbroken, hosts):
    lead, other = hosts(project.command(**RUN))
    project.wait_for_step(1, lead)
    other.send_signal(signal.SIGTERM)
    for host in (lead, other):
        host.finish(128 + signal.SIGTERM)
    assert project.saved_steps() == [project.rows("loss")[-1][0]] != [36]
    for host in hosts(project.command(**RUN)):
        host.finish()
    project.assert_same_run(unbroken)


def test_eval_counts_each_image_once_and_prints_once(project, hosts):
    assert project.train(epochs=30, eval_every=10) == 0
    command = ["eval", f"--model={project.root / 'run'}", "--split=val", "--json"]
    lead, other = (host.finish()[0] for host in hosts(command))
    scores, best = json.loads(lead), max(dict(project.rows("map")).values())
    assert best > 0
    assert (scores["images"], scores["map"], other) == (21, pytest.approx(best), "")


def test_a_refusal_on_one_host_ends_both(project, hosts):
    with RunFolder(project.root / "run").locked():
        for host in hosts(project.command()):
            assert "another run is using" in host.finish(1)[1]
    for host in hosts(project.command("one disk"), project.command("another disk")):
        assert "do not see the same" in host.finish(1)[1]


def test_a_checkpoint_that_fails_ends_both(project, hosts):
    resource = pytest.importorskip("resource")
    lead, other = hosts(project.command(**RUN, checkpoint_seconds=0))
    project.wait_for_step(1, lead)
    resource.prlimit(lead.pid, resource.RLIMIT_FSIZE, (300_000, 300_000))
    for host in (lead, other):
        assert "could not write a checkpoint" in host.finish(1, timeout=60)[1]


def test_a_run_in_a_bucket_survives_the_loss_of_a_host(project, unbroken, hosts, bucket):
    folder = RunFolder(f"{bucket}/run")
    command = [*project.command(**RUN), f"--workdir={folder.path}"]

    lead, other = hosts([*command, "--config.checkpoint_seconds=0"])
    while not (folder.checkpoints / "4").exists():  # the fourth, so old ones have been deleted
        assert lead.poll() is None, lead.communicate()[1]
        time.sleep(0.2)
    other.kill()
    assert_gives_up_on_the_other(lead)

    for host in hosts(command):
        assert "Resuming from step" in host.finish()[1]
    np.testing.assert_equal(
        safetensors.numpy.load(folder.model_file.read_bytes()), unbroken.model()
    )
    logged = [(row["step"], row["loss"]) for row in folder.history() if "loss" in row]
    assert logged == unbroken.rows("loss")
    assert len([x for x in folder.checkpoints.iterdir() if x.name.isdigit()]) == 2
    assert (folder.path / "report.html").exists() and any((folder.path / "tensorboard").iterdir())


ONE_HOST_FAILS = """
import os, signal, sys
import jax
from yolov1_jax.errors import UserError
from yolov1_jax.runtime import parallel

parallel.start()
try:
    with parallel.watching_hosts():
        if jax.process_index() == int(sys.argv[1]):
            print(flush=True)
            exec(sys.argv[2])
        parallel.any_host(False)
except UserError as error:
    sys.exit(str(error))
"""


@pytest.mark.parametrize(
    ("failing", "failure"),
    [
        (0, "os.kill(os.getpid(), signal.SIGKILL)"),
        (1, "os.kill(os.getpid(), signal.SIGSTOP)"),  # as on a TPU: no connection is reset
        (1, "raise UserError('on this host alone')"),
    ],
    ids=["killed", "silent", "raising"],
)
def test_a_lost_host_ends_the_other_within_a_minute(tmp_path, hosts, failing, failure):
    (tmp_path / "host.py").write_text(ONE_HOST_FAILS)
    both = hosts([str(failing), failure], script=tmp_path / "host.py")
    lost, other = both[failing], both[1 - failing]
    lost.stdout.readline()
    assert_gives_up_on_the_other(other)
