"""Gets an official file, from its host or a mirror. An interrupted download goes on."""

import hashlib
import time
from pathlib import Path

import requests
from tqdm import tqdm

from drsjax.data.catalog import Download
from drsjax.errors import UserError

_TIMEOUT_SECONDS, _NUM_ROUNDS = 20.0, 3
# In the first round, a host that stays below this rate gives way to a mirror.
_SLOW_BYTES_PER_SECOND, _PATIENCE_SECONDS = 250_000, 15.0


class _Unusable(Exception):
    """This address did not give the file."""


def is_whole(path: Path, file: Download) -> bool:
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256


def _append(url: str, file: Download, partial: Path, impatient: bool) -> None:
    """Adds to `partial` what it lacks, or as much as arrives."""
    offset = partial.stat().st_size if partial.exists() else 0
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if not response.ok:
            raise _Unusable(f"HTTP {response.status_code}")
        if response.status_code != requests.codes.partial_content:  # It sends the whole file.
            if int(response.headers.get("Content-Length", file.size)) != file.size:
                raise _Unusable("wrong size and checksum")
            offset = 0
        start, size = time.monotonic(), offset
        counts = {"total": file.size, "initial": offset, "unit": "B", "unit_scale": True}
        with (
            partial.open("ab" if offset else "wb") as stream,
            tqdm(desc=file.name, leave=False, delay=1, **counts) as bar,
        ):
            for chunk in response.iter_content(2**14):
                size += stream.write(chunk)
                bar.update(len(chunk))
                seconds = time.monotonic() - start
                if size >= file.size:
                    return
                too_slow = size - offset < _SLOW_BYTES_PER_SECOND * seconds
                if impatient and too_slow and seconds > _PATIENCE_SECONDS:
                    raise _Unusable("too slow")
    raise _Unusable("the connection closed early")


def fetch(file: Download, target: Path) -> Path:
    """Puts the file at `target`, checked against its SHA-256."""
    if is_whole(target, file):
        return target
    if target.exists():
        raise UserError(f"{target} has the wrong checksum; delete it to download it again")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    causes: dict[str, str] = {}
    num_stalls, most_bytes = 0, 0
    while num_stalls < _NUM_ROUNDS:
        impatient = bool(file.mirrors) and not causes
        for url in (file.url, *file.mirrors):
            try:
                if not partial.exists() or partial.stat().st_size < file.size:
                    _append(url, file, partial, impatient)
                if is_whole(partial, file):
                    return partial.replace(target)
                partial.unlink()
                causes[url] = "wrong checksum"
            except _Unusable as error:
                causes[url] = str(error)
            except requests.RequestException as error:
                causes[url] = type(error).__name__
        size = partial.stat().st_size if partial.exists() else 0
        num_stalls += size <= most_bytes
        most_bytes = max(most_bytes, size)
    raise UserError(
        f"could not get {file.name} ({', '.join(dict.fromkeys(causes.values()))}). The same "
        f"command resumes. Download {file.url} and put it at {target}, or pass "
        "--config.data.path=FILE"
    )
