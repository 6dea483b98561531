import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.predict.files import contents, names, printed, read_video, rows_of, save_video
from tests.inference.colour_model import BLUE, CLASSES, RED, image

RED_NAME, BLUE_NAME, _ = CLASSES
NOISE = list(np.random.default_rng(0).integers(0, 256, (30, 48, 64, 3), np.uint8))
TIMES = [0, 0.04, 0.08, 0.52, 0.56, 1.0, 1.12, 1.64]


@pytest.fixture(params=["h264", "mpeg4"])
def codec(request, monkeypatch):
    """With the `video` extra, and without it."""
    if request.param == "mpeg4":
        monkeypatch.setattr("yolov1_jax.inference.video_writer._has_pyav", lambda: False)
    return request.param


@pytest.mark.parametrize("name", ["视频", os.fsdecode(b"\xb5\xb5")], ids=["utf-8", "gbk"])
def test_video(predict, capsys, codec, name):
    save_video("clip.avi", [RED, BLUE, RED], codec="mjpeg")
    os.rename("clip.avi", f"{name}.avi")
    assert predict(".", "--out", "out", "--json", "--format", "yolo,json") == 0
    lines = printed(capsys)
    assert [(line["frame"], *names(line)) for line in lines] == list(
        enumerate([RED_NAME, BLUE_NAME, RED_NAME])
    )
    assert json.loads(Path("out/predictions.json").read_bytes()) == lines
    assert Path(f"out/labels/{name}.mp4/000001.txt").read_text().startswith("1 ")
    os.rename(f"out/{name}.mp4", "drawn.mp4")
    written, length, times, frames = read_video("drawn.mp4")
    assert (written, length, times) == (codec, 0.12, [0, 0.04, 0.08])
    np.testing.assert_allclose([frame[95, 5] for frame in frames], [RED, BLUE, RED], atol=10)


def test_a_variable_rate_keeps_its_times(predict, capsys, codec):
    save_video("a.mkv", [RED] * 7 + [BLUE], TIMES)
    assert predict("a.mkv", "--out", "out", "--json", "--format", "csv") == 0
    assert [line["time"] for line in printed(capsys)] == TIMES
    assert [float(row[-1]) for row in rows_of("out/predictions.csv")[1:]] == TIMES
    _, length, times, frames = read_video("out/a.mp4")
    assert length == 1.68 and times[-1] == 1.64 and frames[-2][95, 5, 0] > 200
    assert codec == "mpeg4" or times == TIMES


def test_a_phones_rotation_is_applied(predict):
    pixels = image(RED)
    pixels[:, 100:] = BLUE
    save_video("a.mp4", [pixels] * 2, rotation=90)  # anticlockwise, so the right goes to the top
    assert predict("a.mp4", "--out", "out", "--threshold", "1") == 0
    frame = read_video("out/a.mp4")[-1][0]
    assert frame.shape == (200, 100, 3)
    np.testing.assert_allclose([frame[20, 50], frame[180, 50]], [BLUE, RED], atol=10)


@pytest.mark.parametrize("side", [1, 33])
def test_odd_sizes_lose_no_pixel(predict, codec, side):
    save_video("a.mov", [image(RED, side, side)] * 2, codec="png")
    assert predict("a.mov", "--out", "out") == 0
    assert read_video("out/a.mp4")[-1][0].shape == (side + 1, side + 1, 3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_every_frame+empty_moov"}),
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.m2ts", {}),
        ("a.avi", {"codec": "mjpeg"}),
        ("a.flv", {"codec": "flv"}),
        ("a.wmv", {"codec": "wmv2"}),
    ],
)
def test_a_video_that_lacks_its_last_frames_is_reported(predict, capsys, name, options):
    save_video(name, NOISE, **options)
    assert predict(name) == 0
    os.truncate(name, os.path.getsize(name) * 93 // 100)
    assert predict(name) == 1
    assert "cut short" in capsys.readouterr().err


@pytest.mark.parametrize("end", [0.6, 1], ids=["a hole", "an unfinished download"])
def test_a_video_with_zeros_for_frames_is_reported(predict, capsys, end):
    save_video("a.mp4", NOISE, movflags="faststart")
    data = np.fromfile("a.mp4", np.uint8)
    data[len(data) // 2 : round(len(data) * end)] = 0
    data.tofile("a.mp4")
    assert predict("a.mp4") == 1
    assert "damaged" in capsys.readouterr().err


def test_longer_sound_a_trim_and_a_trailer_are_no_damage(predict, capsys):
    for name in ("sound.mkv", "sound.ts", "sound.flv"):
        save_video(name, NOISE, sound=3)
    save_video("trimmed.mp4", NOISE, [number / 25 - 0.4 for number in range(30)])
    with open("trimmed.mp4", "ab") as file:
        file.write(b"a camera's own notes")
    assert predict(".") == 0
    assert not capsys.readouterr().err


def test_part_of_a_video_never_replaces_the_whole(predict, capsys):
    words = ("a.mkv", "--out", "out", "--format", "json")
    save_video("a.mkv", NOISE)
    whole = Path("a.mkv").read_bytes()
    for data, status in ((whole[: len(whole) // 2], 1), (whole, 0)):
        Path("a.mkv").write_bytes(data)
        assert predict(*words) == status
    before = contents("out")
    assert len(read_video("out/a.mp4")[2]) == 30
    os.truncate("a.mkv", len(whole) // 2)
    assert predict(*words) == 1
    assert "a.mp4 stays as it was" in capsys.readouterr().err and contents("out") == before


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
@pytest.mark.parametrize("share", [0.2, 0.99])
def test_a_video_that_cannot_be_written_spoils_nothing(predict, capsys, codec, share):
    import resource

    save_video("a.mp4", NOISE)
    assert predict("a.mp4", "--out", "out") == 0
    good, limits = Path("out/a.mp4").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (round(len(good) * share), limits[1]))
    try:
        status = predict("a.mp4", "--out", "out", "--format", "counts")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "a.mp4 cannot be written" in capsys.readouterr().err
    assert Path("out/a.mp4").read_bytes() == good and len(rows_of("out/counts.csv")) == 31
    assert sorted(os.listdir("out")) == [".yolov1-outputs", "a.mp4", "counts.csv"]
