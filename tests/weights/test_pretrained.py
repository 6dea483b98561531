import http.server
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from yolov1_jax import UserError
from yolov1_jax.config import Backbone
from yolov1_jax.models.backbones import BACKBONES
from yolov1_jax.weights.pretrained import REVISIONS, locate, read_backbone, weights_source


def test_the_source_that_a_config_asks_for():
    assert weights_source(Backbone("dinov2_small")) == "facebook/dinov2-small"
    assert weights_source(Backbone("resnet18", "my.safetensors")) == "my.safetensors"
    assert weights_source(Backbone("resnet18", "none")) is None
    assert weights_source(Backbone("fast")) is None


def test_downloaded_and_local_weights_need_no_network(downloaded, no_network):
    for source in ("someone/resnet", downloaded, downloaded.parent):
        assert locate(str(source)) == downloaded
    assert not no_network


def test_a_failed_download_is_not_retried_and_says_what_to_do(downloaded, no_network):
    with pytest.raises(
        UserError, match=r"(?s)could not download someone/other: \S.*HF_ENDPOINT.*save it as"
    ):
        locate("someone/other")
    assert "wait" not in no_network


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for header in {"ETag": "b" * 64, "X-Repo-Commit": "a" * 40, "Content-Length": "7"}.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"weights")


def test_a_mirror_may_ask_for_a_timeout_of_decades(tmp_path):
    program = f"from {locate.__module__} import locate; print(locate('someone/net').read_text())"
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
        }
        done = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | settings, capture_output=True
        )
        server.shutdown()
    assert done.stdout.strip() == b"weights", done.stderr


def test_every_default_backbone_is_pinned():
    assert {spec.pretrained for spec in BACKBONES.values()} - {"none"} <= REVISIONS.keys()


def test_a_pinned_backbone_does_not_follow_the_hub(downloaded, no_network, monkeypatch):
    repository, later = downloaded.parents[2], "b" * 40
    (repository / "snapshots" / later).mkdir()
    (repository / "snapshots" / later / downloaded.name).write_bytes(b"other weights")
    (repository / "refs/main").write_text(later)
    monkeypatch.setitem(REVISIONS, "someone/resnet", downloaded.parent.name)
    assert locate("someone/resnet") == downloaded
    assert locate("someone/resnet", later).read_bytes() == b"other weights"


def test_a_missing_file_is_not_looked_for_on_the_hub(tmp_path, no_network):
    for source in ("my/net.safetensors", "my/net.pth", "extraction.conv.weights", str(tmp_path)):
        with pytest.raises(UserError, match="no such file"):
            locate(source)
    assert not no_network


def test_a_name_that_the_hub_forbids_gets_a_message(no_network):
    with pytest.raises(UserError, match="could not download my/net--2"):
        locate("my/net--2")
    assert not no_network


def test_names_axes_and_types_are_converted(downloaded):
    weights = read_backbone("resnet18", downloaded)
    assert {value.dtype for value in weights.values()} == {np.dtype(np.float32)}
    assert weights["batch_stats/backbone/conv1/norm/var"][0] == 3
    # Row 1, column 2, from input channel 0 to output channel 5.
    assert weights["params/backbone/conv1/kernel"][1, 2, 0, 5] == 5 * 3 * 49 + 1 * 7 + 2


def test_another_network_or_a_cut_file_is_named(downloaded):
    with pytest.raises(UserError, match=r"does not hold a convnext_atto.*stem\.0\.weight"):
        read_backbone("convnext_atto", downloaded)
    downloaded.write_bytes(downloaded.read_bytes()[:-10])
    with pytest.raises(UserError, match="not a whole safetensors file"):
        read_backbone("resnet18", downloaded)
