"""Network cameras on loopback. Each asks for a password, and breaks its first connection."""

import base64
import contextlib
import io
import itertools
import socketserver
import struct
import threading
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

import av
from PIL import Image

from tests.inference.colour_model import BLUE, RED, image

LOGIN = "admin:s3cret"
FRAMES_BEFORE_THE_BREAK = 30  # red ones. All later ones are blue.
_SDP = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"


@contextlib.contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.has_broken = False
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
            thread.join()


class _Camera(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            while start := self.rfile.readline().split():
                lines = iter(lambda: self.rfile.readline().decode().strip(), "")
                headers = dict(line.split(": ", 1) for line in lines)
                if (
                    headers.get("Authorization")
                    == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
                ):
                    self.target = start[1].decode()
                    if self.answer(start[0].decode(), headers):
                        return
                else:
                    refusal = {"WWW-Authenticate": 'Basic realm="camera"', "Content-Length": 0}
                    self.reply(headers, refusal, "401 Unauthorized")

    def reply(self, request, headers, status="200 OK", body=""):
        headers = {"CSeq": request.get("CSeq", 0)} | headers
        lines = [f"{self.version} {status}", *(f"{k}: {v}" for k, v in headers.items()), "", body]
        self.wfile.write("\r\n".join(lines).encode())

    def frames(self):
        is_first, self.server.has_broken = not self.server.has_broken, True
        for _ in range(FRAMES_BEFORE_THE_BREAK) if is_first else itertools.count():
            time.sleep(0.005)
            yield image(RED if is_first else BLUE)


class Http(_Camera):
    version = "HTTP/1.0"

    def answer(self, _, request):
        self.reply(request, {"Content-Type": "multipart/x-mixed-replace; boundary=next"})
        for pixels in self.frames():
            Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
            head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {file.tell()}\r\n\r\n"
            self.wfile.write(head.encode() + file.getvalue() + b"\r\n")
        return True


class Files(_Camera):
    """Serves the current folder, without range requests."""

    version = "HTTP/1.0"

    def answer(self, _, request):
        content = Path(unquote(urlsplit(self.target).path[1:])).read_bytes()
        self.reply(request, {"Content-Length": len(content)})
        self.wfile.write(content)
        return True


class Rtsp(_Camera):
    version = "RTSP/1.0"

    def answer(self, method, request):
        if method == "DESCRIBE":
            return self.reply(request, {"Content-Length": len(_SDP)}, body=_SDP)
        self.reply(request, {"Session": 1, "Transport": "RTP/AVP/TCP;unicast;interleaved=0-1"})
        if method != "PLAY":
            return False
        coder, sequence = av.CodecContext.create("libx264", "w"), itertools.count()
        coder.width, coder.height, coder.pix_fmt = 200, 100, "yuv420p"
        coder.options = {"tune": "zerolatency", "g": "5"}
        for number, pixels in enumerate(self.frames()):
            for packet in coder.encode(av.VideoFrame.from_ndarray(pixels)):
                for unit in bytes(packet).split(b"\0\0\1")[1:]:
                    rtp = struct.pack("!BBHII", 0x80, 96, next(sequence), number * 3600, 1) + unit
                    self.wfile.write(b"$\0" + struct.pack("!H", len(rtp)) + rtp)
        return True
