"""Reads chosen files from a folder, a zip or a tar into memory. Nothing is extracted to disk."""

import hashlib
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from drsjax.errors import UserError

Wanted = Callable[[PurePosixPath], bool]
Files = dict[PurePosixPath, bytes]

READ_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


def _entries(path: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    if path.is_dir():
        for folder, _, names in os.walk(path, followlinks=True):
            prefix = Path(folder).relative_to(path).as_posix()
            yield from ((f"{prefix}/{name}", Path(folder, name).read_bytes) for name in names)
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if not info.is_dir():
                    yield info.filename, lambda: archive.read(info)  # noqa: B023
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, file.read
    else:
        raise UserError("not a folder, an .npz or a whole zip or tar archive")


def read(path: Path, wanted: Wanted) -> Files:
    """The wanted files' contents by name, sorted, less the `._` copies that macOS adds."""
    try:
        entries = ((PurePosixPath(name), load) for name, load in _entries(path))
        found = {name: load() for name, load in entries if wanted(name) and name.name[:2] != "._"}
    except READ_ERRORS as error:
        raise UserError(f"can't be read to its end: {error}") from error
    return dict(sorted(found.items(), key=lambda item: str(item[0])))


def digest(path: Path, wanted: Wanted) -> str:
    """A SHA-256 of an archive, or of the wanted files in a folder."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    total = hashlib.sha256()
    for name, content in read(path, wanted).items():
        total.update(os.fsencode(name) + hashlib.sha256(content).digest())
    return total.hexdigest()


def only(found: Files, name: str) -> bytes | None:
    """The content of the one file called `name`, at any depth."""
    matches = [path for path in found if path.name == name]
    if len(matches) > 1:
        raise UserError(f"holds both {matches[0]} and {matches[1]}; give the folder of one")
    return found[matches[0]] if matches else None
