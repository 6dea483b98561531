import functools
import json
import os
import signal
import threading
from pathlib import Path

import cv2
import pytest

import yolov1_jax
from tests.cli.predict import cameras
from tests.cli.predict.files import contents, names, read_video, save, save_video
from tests.inference.colour_model import BLUE, CLASSES, RED, image
from yolov1_jax.inference import video
from yolov1_jax.runtime.interrupts import Interrupted

RED_NAME, BLUE_NAME, _ = CLASSES


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(video, "_SECONDS_BETWEEN_ATTEMPTS", 0.01)
    monkeypatch.setattr(video, "_SECONDS_FOR_A_CAMERA_TO_RETURN", 0.05)


@pytest.fixture
def camera(monkeypatch):
    """Puts a camera at number 0. It gives a red frame each time that `works()` is true."""

    class Camera:
        released = False

        def read(self):
            return self.works(), image(RED[::-1])

        def get(self, _):
            return 0

        def isOpened(self):
            return True

        def release(self):
            self.released = True

    camera, real = Camera(), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda *how: camera if how == (0,) else real(*how))
    return camera


@pytest.mark.parametrize("presses", [1, 2])
def test_a_camera_drops_old_frames_and_stops_whole(model, predict, camera, capsys, presses):
    offered, asked, numbers = threading.Semaphore(1), threading.Semaphore(0), []

    def works():
        asked.release()
        return offered.acquire(timeout=30)

    def be_busy_for_ten_frames(result):
        numbers.append(result.number)
        if len(numbers) < 3:
            offered.release(10)
            for _ in range(12 if len(numbers) == 1 else 10):  # until it waits for one more
                asked.acquire(timeout=30)
        else:
            camera.works = lambda: True
            offered.release(1)
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)

    camera.works = works
    with pytest.raises(Interrupted):
        yolov1_jax.predict(model, "0", "out", formats="json", on_result=be_busy_for_ten_frames)
    assert numbers == [0, 10, 20] and camera.released
    lines = json.loads(Path("out/predictions.json").read_bytes())
    assert list(map(names, lines)) == [[RED_NAME]] * 3
    times = read_video("out/camera-0.mp4")[2]
    assert times == pytest.approx([line["time"] for line in lines][: 4 - presses], abs=1e-3)

    assert predict("0", "--out", "out") == 1  # a recording cannot be made again
    assert "camera-0.mp4 was made from camera:0 at" in capsys.readouterr().err


@pytest.mark.parametrize(("frames", "state"), [(0, "gives no frames"), (3, "stopped after 3 fr")])
def test_a_missing_camera_is_reported(predict, camera, capsys, frames, state):
    camera.works = functools.partial(next, iter([True] * frames), False)
    assert predict("camera:0") == 1
    assert f"camera:0: the camera {state}" in capsys.readouterr().err


def test_no_source_waits_behind_a_live_one(predict, camera, capsys):
    save("a.png", RED)
    assert predict("0", "a.png") == 1
    out, err = capsys.readouterr()
    assert "give it last" in err and "a.png" in out


each_protocol = pytest.mark.parametrize(
    ("scheme", "handler"), [("http", cameras.Http), ("rtsp", cameras.Rtsp)], ids=["http", "rtsp"]
)


@each_protocol
def test_a_stream_returns_after_a_break_and_hides_its_password(
    model, predict, capfd, scheme, handler
):
    def stop_at_blue(result):
        if result.found.names == [BLUE_NAME]:
            signal.raise_signal(signal.SIGINT)

    with cameras.serving(handler) as host, pytest.raises(Interrupted):
        address, formats = f"{scheme}://{cameras.LOGIN}@{host}/live", "json,csv,coco,voc,counts"
        yolov1_jax.predict(model, address, "out", formats=formats, on_result=stop_at_blue)
    lines = json.loads(Path("out/predictions.json").read_bytes())
    assert (names(lines[0]), names(lines[-1])) == ([RED_NAME], [BLUE_NAME])
    assert lines[0]["image"] == f"{scheme}://{host}/live"
    assert len(read_video(str(*Path("out").glob("*.mp4")))[2]) == len(lines)
    ledger = Path("out/.yolov1-outputs").read_text()
    assert "s3cret" not in repr([contents(), ledger, capfd.readouterr()])


@each_protocol
def test_a_wrong_password_is_reported_and_not_shown(predict, capfd, scheme, handler):
    with cameras.serving(handler) as host:
        assert predict(f"{scheme}://admin:wr0ng@{host}/live.ts") == 1
    err = capfd.readouterr().err
    assert f"{host}/live.ts: the stream gives no frames" in err and "wr0ng" not in err


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a b.ts?token=1"])
def test_a_video_file_on_a_server_is_read_whole_and_once(predict, capsys, name):
    file = name.partition("?")[0]
    save_video(file, [RED, BLUE] * 10, sound=3)
    with cameras.serving(cameras.Files) as host:
        assert predict(f"http://{cameras.LOGIN}@{host}/{name}", "--json") == 0
        out, err = capsys.readouterr()
        assert [json.loads(line)["frame"] for line in out.splitlines()] == list(range(20))
        assert not err
        os.truncate(file, os.path.getsize(file) - 100)
        assert predict(f"http://{cameras.LOGIN}@{host}/{name}") == 1


def test_a_usage_message_hides_the_password(predict, capsys):
    with pytest.raises(SystemExit):
        predict("a.png", "--json", f"rtsp://{cameras.LOGIN}@127.0.0.1/live")
    assert capsys.readouterr().err.endswith("unrecognized arguments: rtsp://127.0.0.1/live\n")
