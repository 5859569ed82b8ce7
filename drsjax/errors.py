"""The error for what a user can put right."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class UserError(Exception):
    """Bad settings, data or workdir. The message is one line that names the cause."""


@contextlib.contextmanager
def naming(subject: object, separator: str = ": ") -> Iterator[None]:
    """Puts the file or section at fault before the message of any `UserError` inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}{separator}{error}") from error


def local_path(given: str | os.PathLike[str]) -> Path:
    """Refuses an address such as gs://bucket, which `Path` would take for a folder called gs:."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", os.fspath(given)):
        raise UserError(f"{given} is not a local path; copy or mount it, and give its folder")
    return Path(given).expanduser()


def import_extra(module: str, extra: str) -> Any:
    """A module that only one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{module} is not installed; install drsjax[{extra}]") from error


def printable(text: str) -> str:
    """Escapes what a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def one_line(error: BaseException) -> str:
    """Any error's message, with its kind unless the user can put it right."""
    kind = "" if isinstance(error, UserError | OSError) else f"{type(error).__name__}: "
    return printable(" ".join(f"{kind}{error}".split()))
