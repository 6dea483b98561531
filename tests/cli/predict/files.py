"""Making the inputs of `predict`, and reading its outputs."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from tests.inference.colour_model import image


def save(path, colour, kind=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image(colour)).save(path, kind)


def save_video(path, frames, times=None, codec="libx264", rotation=0, sound=0, **options):
    """`frames` are colours or arrays, 25 a second unless `times` says otherwise."""
    frames = [image(frame) if isinstance(frame, tuple) else frame for frame in frames]
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, 25)
        coder = stream.codec_context
        coder.height, coder.width = frames[0].shape[:2]
        coder.pix_fmt = {"mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
        if times:
            coder.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        audio = file.add_stream("aac", 8000) if sound else None
        for pixels, time in zip(frames, times or np.arange(len(frames)) / 25, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = round(time * 1000), Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((2, 8000 * sound), "f"), "fltp", "stereo")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(audio.encode(silence) + audio.encode())


def read_video(path):
    """Its codec, its length in seconds, and each frame's time and pixels."""
    with av.open(path) as file:
        frames = list(file.decode(video=0))
        pixels = [frame.to_ndarray(format="rgb24") for frame in frames]
        codec = file.streams.video[0].codec_context.name
        return codec, file.duration / 1e6, [frame.time for frame in frames], pixels


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def names(line):
    return [found["label"] for found in line["detections"]]


def rows_of(path):
    return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines()))


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}
