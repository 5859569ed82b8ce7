"""Keeps two processes from writing one folder."""

import errno
from pathlib import Path

import filelock

from drsjax.errors import UserError


def _is_held_by_a_process(path: Path) -> bool:
    """Whether the system holds the lock, and so frees it when its process ends."""
    try:
        import fcntl
    except ImportError:  # Windows has locks of its own.
        return True
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return False


def hold(path: Path, subject: Path, wait: bool = False) -> filelock.AcquireReturnProxy:
    """Holds the file `path` on behalf of `subject`. It refuses, or waits for a live process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    while True:
        try:
            return lock.acquire(timeout=1 if wait else 0)
        except filelock.Timeout as error:
            if _is_held_by_a_process(path):
                if not wait:
                    raise UserError(f"{subject} is in use by another drsjax process") from error
                continue
        try:  # Its holder may have ended just now.
            return lock.acquire(timeout=0)
        except filelock.Timeout as error:
            raise UserError(
                f"{subject} is locked by the file {path}, which outlives a killed process on this "
                "filesystem; if no drsjax process is using it, delete that file"
            ) from error
