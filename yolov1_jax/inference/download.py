"""A copy of a video file on a web server, which may not let a decoder seek in it."""

import contextlib
import http.client
import urllib.error
import urllib.request
from collections.abc import Callable
from urllib.parse import quote, unquote, urlsplit

_TIMEOUT_SECONDS = 10
_FAILURES = (OSError, ValueError, http.client.HTTPException)


def download(address: str, path: str, is_stopped: Callable[[], bool]) -> bool | None:
    """Whether all of it arrived. None if there is no answer or, as for a live stream, no length."""

    def receive() -> bytes:
        with contextlib.suppress(*_FAILURES):
            return b"" if is_stopped() else response.read1(2**20)
        return b""

    try:
        response = _request(address)
    except _FAILURES as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        return None
    with response:
        if not (length := response.length):
            return None
        with open(path, "wb") as file:
            file.writelines(iter(receive, b""))
            return file.tell() == length


def _request(address: str) -> http.client.HTTPResponse:
    parts = urlsplit(address)
    without_login = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    url = quote(without_login, safe="%/:?#[]@!$&'()*+,;=")
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if parts.username:
        passwords.add_password(None, url, unquote(parts.username), unquote(parts.password or ""))
    handlers = (urllib.request.HTTPBasicAuthHandler, urllib.request.HTTPDigestAuthHandler)
    opener = urllib.request.build_opener(*(handler(passwords) for handler in handlers))
    opener.addheaders = [("User-Agent", "yolov1-jax")]  # some hosts refuse urllib's own
    return opener.open(url, timeout=_TIMEOUT_SECONDS)
