import socket
import time

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy


@pytest.fixture
def no_network(monkeypatch):
    """Make every connection time out at once. Lists the attempts, and the waits between them."""
    events = []

    def time_out(*arguments, **options):
        events.append("connect")
        raise TimeoutError

    huggingface_hub.close_session()  # which may hold an open connection
    monkeypatch.setattr(socket, "getaddrinfo", time_out)
    monkeypatch.setattr(socket.socket, "connect", time_out)
    monkeypatch.setattr(time, "sleep", lambda seconds: events.append("wait"))
    return events


@pytest.fixture
def downloaded(tmp_path, monkeypatch):
    """The first layer of a ResNet, in the hub's cache as "someone/resnet"."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, commit = tmp_path / "hub/models--someone--resnet", "a" * 40
    file = repository / "snapshots" / commit / "model.safetensors"
    file.parent.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    names = ("weight", "bias", "running_mean", "running_var")
    tensors = {f"bn1.{name}": np.full(64, value, np.float16) for value, name in enumerate(names)}
    tensors["conv1.weight"] = np.arange(64 * 3 * 49, dtype=np.float32).reshape(64, 3, 7, 7)
    safetensors.numpy.save_file(tensors, file)
    return file
