"""Lists and reads the files in a folder, a zip or a tar. Nothing is ever extracted to disk."""

import contextlib
import functools
import hashlib
import io
import lzma
import os
import re
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from drsjax.data.dataset import check_size
from drsjax.errors import UserError, naming

Wanted = Callable[[PurePosixPath], bool]

MAX_FILE_BYTES = 4 * 2**30  # The largest official file, a batch of ImageNet at 64x64, is 1.5 GiB.
_MAX_HASHED_BYTES = 2 * 2**30

READ_ERRORS = (
    *(OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, tarfile.TarError),
    *(zipfile.BadZipFile, RuntimeError),  # The last is for an encrypted or exotic zip.
)
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


class File(NamedTuple):
    """A file that has not been read yet, by its path within the source."""

    name: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]

    def read(self) -> bytes:
        with naming(self.name, " "), reading():
            check_size(self.size, MAX_FILE_BYTES)
            with self.open() as file:
                return file.read()

    def lines(self) -> list[str]:
        return self.read().decode("utf-8-sig", "replace").splitlines()

    def rows(self) -> list[list[str]]:
        """A table of single words, as a list file or as a spreadsheet's CSV holds it."""
        return [re.findall(r'[^\s,;"]+', line) for line in self.lines()]


class Listing(NamedTuple):
    """A source's wanted files, sorted, and the folders that it names, empty ones included."""

    files: list[File]
    folders: list[PurePosixPath]

    def by_key[K: (str, tuple[str, ...])](
        self, wanted: Wanted, key: Callable[[PurePosixPath], K]
    ) -> dict[K, File]:
        """One wanted file for each key, in the keys' order.

        A second, as in an archive beside its folder, must equal the first.
        """
        chosen: dict[K, File] = {}
        for file in (file for file in self.files if wanted(file.name)):
            first = chosen.setdefault(key(file.name), file)
            if first is not file and (first.size != file.size or first.read() != file.read()):
                raise UserError(f"holds both {first.name} and {file.name}; give the folder of one")
        return dict(sorted(chosen.items()))

    def only(self, name: str) -> File | None:
        """The one file called `name`, at any depth."""
        return self.by_key(lambda path: path.name == name, lambda path: path.name).get(name)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise UserError(f"can't be read to its end: {error}") from error


def is_archive(name: PurePosixPath) -> bool:
    return name.name.lower().endswith(_ARCHIVES)


def _name(text: str) -> PurePosixPath:
    """One spelling for a path, whichever system wrote it."""
    text = os.fsencode(text.replace("\\", "/")).decode("utf-8", "backslashreplace")
    return PurePosixPath(unicodedata.normalize("NFC", text).lstrip("/"))


def _is_litter(name: PurePosixPath) -> bool:
    return any(part[0] == "." or part.lower() in _LITTER for part in name.parts)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """All below `folder`, through links, but never into a folder that the walk is already in."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if _is_litter(PurePosixPath(path.name)):
            continue
        if not path.is_dir():
            yield path.name, path
        elif path.resolve() not in above:
            yield path.name, path
            yield from ((f"{path.name}/{name}", inner) for name, inner in _walk(path, above))


def on_disk(path: Path, wanted: Wanted) -> dict[PurePosixPath, Path]:
    """A folder's subfolders and wanted files by name. A lone file is taken for an archive."""
    if not path.is_dir():
        name = _name(path.name)
        return {name if wanted(name) and not is_archive(name) else PurePosixPath(): path}
    paths: dict[PurePosixPath, Path] = {}
    with reading():
        for text, entry in _walk(path):
            name = _name(text)
            if entry.is_dir():
                paths[name] = entry
            elif wanted(name) and paths.setdefault(name, entry) != entry:
                raise UserError(f"holds two files whose names both read {name}")
    return paths


def digest(paths: Mapping[PurePosixPath, Path]) -> str:
    """A SHA-256 of names and contents. Past 2 GiB, sizes and times of change stand for contents."""
    total = hashlib.sha256()
    with reading():
        stats = {name: path.stat() for name, path in paths.items() if not path.is_dir()}
        small = sum(stat.st_size for stat in stats.values()) <= _MAX_HASHED_BYTES
        for name, path in paths.items():
            mark: object = None
            if stat := stats.get(name):
                mark = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
            if stat and small:
                with path.open("rb") as file:
                    mark = hashlib.file_digest(file, "sha256").digest()
            total.update(repr((str(name), mark)).encode())
    return total.hexdigest()


_Member = tuple[PurePosixPath, int, Callable[[], IO[bytes]] | None]  # None marks a folder.


def _zip_name(info: zipfile.ZipInfo) -> str:
    """A name that is not marked as UTF-8 is in code page 437, unless macOS or Linux wrote it."""
    if not info.flag_bits & 0x800:
        with contextlib.suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        is_folder = info.filename.endswith(("/", "\\"))
        opener = None if is_folder else functools.partial(archive.open, info)
        yield _name(_zip_name(info)), info.file_size, opener


def _tar_members(path: Path, wanted: Wanted) -> Iterator[_Member]:
    """A tar can be read only in order, so its wanted files are kept in memory."""
    with tarfile.open(path) as tar:
        for member in tar:
            name = _name(member.name)
            check_size(member.offset_data + member.size)
            if member.isdir():
                yield name, 0, None
            elif wanted(name) and not _is_litter(name):
                file = tar.extractfile(member) if member.isfile() or member.islnk() else None
                if not file:
                    raise UserError(f"holds {name} as a link, not as a file")
                content = File(name, member.size, lambda: file).read()  # noqa: B023
                yield name, len(content), functools.partial(io.BytesIO, content)
        # tarfile stops quietly at a cut or damaged header. A whole tar ends in blocks of zeros.
        if tar.fileobj.read(2**20)[: tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the archive is truncated or damaged")


def _members(path: Path, wanted: Wanted, stack: contextlib.ExitStack) -> Iterator[_Member]:
    if tarfile.is_tarfile(path):
        return _tar_members(path, wanted)
    if zipfile.is_zipfile(path):
        return _zip_members(stack.enter_context(zipfile.ZipFile(path)))
    raise UserError("is not a folder, an .npz or a whole zip or tar archive")


@contextlib.contextmanager
def listing(paths: Mapping[PurePosixPath, Path], wanted: Wanted) -> Iterator[Listing]:
    """Lists `paths`, with each archive among them as a folder. Files open within the context."""
    members: list[_Member] = []
    with contextlib.ExitStack() as stack:
        for name, path in paths.items():
            with naming(name, " ") if name.name else contextlib.nullcontext(), reading():
                if path.is_dir():
                    members.append((name, 0, None))
                elif name.name and not is_archive(name):
                    members.append((name, path.stat().st_size, functools.partial(io.FileIO, path)))
                else:
                    members += [
                        (name / inner, size, opener)
                        for inner, size, opener in _members(path, wanted, stack)
                        if not _is_litter(inner) and (not opener or wanted(inner))
                    ]
        members.sort(key=lambda member: str(member[0]))
        files = [File(name, size, opener) for name, size, opener in members if opener]
        yield Listing(files, [name for name, _, opener in members if not opener])
