"""Downloads from a loopback server that stalls, crawls, hangs up or sends the wrong bytes."""

import contextlib
import hashlib
import http.server
import threading
import time

import numpy as np
import pytest

from drsjax.data.sources import catalog, downloads
from drsjax.errors import UserError

CONTENT = np.random.default_rng(0).bytes(200_000)


class Handler(http.server.BaseHTTPRequestHandler):
    """The path says how it behaves."""

    def do_GET(self):
        manner = self.path.split("/")[1]
        start = 0 if manner == "unranged" else int(self.headers["Range"][6:-1])
        self.server.requests.append((manner, start))
        body = (CONTENT[::-1] if manner == "wrong" else CONTENT)[start:]
        self.send_response(200 if manner == "unranged" else 206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            if manner == "stalling":
                self.wfile.write(body[: 2**15 * (start == 0)])
                self.server.finished.wait()
            elif manner == "slow":
                for place in range(0, len(body), 2**14):
                    self.wfile.write(body[place : place + 2**14])
                    time.sleep(0.02)
            else:
                self.wfile.write(body[: 2**15] if manner == "flaky" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.finished = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    def fetched(*manners):
        url, *mirrors = (f"http://127.0.0.1:{server.server_port}/{m}/set.bin" for m in manners)
        file = catalog.Download(url, len(CONTENT), hashlib.sha256(CONTENT).hexdigest(), mirrors)
        return downloads.fetch(file, tmp_path / "set.bin").read_bytes()

    return fetched


def test_a_host_that_keeps_hanging_up_is_asked_only_for_the_rest(fetch, server):
    assert fetch("flaky") == CONTENT
    assert [start for _, start in server.requests] == list(range(0, len(CONTENT), 2**15))


@pytest.mark.parametrize(("manner", "start"), [("sound", 2**15), ("unranged", 0)])
def test_a_stall_times_out_and_the_next_command_goes_on(manner, start, fetch, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(downloads, "_TIMEOUT_SECONDS", 0.3)
        with pytest.raises(UserError, match=r"could not get set\.bin.*resumes"):
            fetch("stalling")
    assert fetch(manner) == CONTENT
    assert server.requests[-1] == (manner, start)


def test_a_slow_host_gives_way_to_a_mirror_if_there_is_one(fetch, server, monkeypatch, tmp_path):
    monkeypatch.setattr(downloads, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(downloads, "_SLOW_BYTES_PER_SECOND", 1e15)
    assert fetch("slow", "sound") == CONTENT
    assert server.requests[:2] == [("slow", 0), ("sound", 0)]
    (only,) = tmp_path.iterdir()
    only.unlink()
    assert fetch("slow") == CONTENT


def test_only_the_official_bytes_are_taken(fetch, tmp_path):
    with pytest.raises(UserError, match="wrong checksum"):
        fetch("wrong")
    assert not any(tmp_path.iterdir())
    assert fetch("wrong", "sound") == CONTENT


def test_a_mirror_with_other_bytes_does_not_spoil_a_flaky_host(fetch):
    assert fetch("flaky", "wrong") == CONTENT
