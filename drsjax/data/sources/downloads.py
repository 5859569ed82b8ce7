"""Gets an official file, from its host or a mirror. An interrupted download goes on."""

import hashlib
import time
from pathlib import Path

import requests
from tqdm import tqdm

from drsjax.data.sources.catalog import Download
from drsjax.errors import UserError

_TIMEOUT_SECONDS = 20.0
_NUM_ROUNDS = 3  # over all the addresses, not counting those that bring more bytes
# In the first round, a host that stays below this rate gives way to a mirror.
_SLOW_BYTES_PER_SECOND, _PATIENCE_SECONDS = 250_000, 15.0


class _Unusable(Exception):
    """This address did not give the file."""


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def is_whole(path: Path, file: Download) -> bool:
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256


def _append(url: str, file: Download, partial: Path, impatient: bool) -> None:
    """Adds to `partial` what it lacks, or as much as arrives."""
    offset = _size(partial)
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
        bar = tqdm(desc=file.name, leave=False, delay=1, **counts)
        with bar, partial.open("ab" if offset else "wb") as stream:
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
    # Each address has its own part, so that one with other bytes spoils no other's.
    urls = file.url, *file.mirrors
    parts = {url: target.with_name(f"{target.name}.part{i}") for i, url in enumerate(urls)}
    causes: dict[str, str] = {}
    num_stalls, most_bytes = 0, 0
    while num_stalls < _NUM_ROUNDS:
        impatient = bool(file.mirrors) and not causes
        for url, part in parts.items():
            try:
                if _size(part) < file.size:
                    _append(url, file, part, impatient)
            except _Unusable as error:
                causes[url] = str(error)
            except requests.RequestException as error:
                causes[url] = type(error).__name__
            else:
                if is_whole(part, file):
                    part.replace(target)
                    for other in parts.values():
                        other.unlink(missing_ok=True)
                    return target
                causes[url] = "wrong checksum"
        num_bytes = sum(map(_size, parts.values()))
        if num_bytes <= most_bytes:
            num_stalls += 1
        most_bytes = max(most_bytes, num_bytes)
    for part in parts.values():
        if _size(part) >= file.size:
            part.unlink()
    raise UserError(
        f"could not get {file.name} ({', '.join(dict.fromkeys(causes.values()))}). The same "
        f"command resumes. Download {file.url} and put it at {target}, or pass "
        "--config.data.path=FILE"
    )
