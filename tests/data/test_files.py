import io
import os
import tarfile
import zipfile

import formats
import pytest

from drsjax.data.decoding import files
from drsjax.errors import UserError


def contents(path):
    def everything(_):
        return True

    with files.listing(files.on_disk(path, everything), everything) as found:
        return {str(file.name): file.read() for file in found.files}


def test_an_archive_writes_nothing_whatever_its_names(tmp_path, monkeypatch):
    (inner := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(inner)
    names = ["../outside", f"{tmp_path}/absolute", "fine"]
    with zipfile.ZipFile("x.zip", "w") as archive, tarfile.open("x.tar", "w") as tar:
        for name in names:
            archive.writestr(name, b"")
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    before = sorted(tmp_path.rglob("*"))
    assert "fine" in contents(inner / "x.zip").keys() & contents(inner / "x.tar").keys()
    assert sorted(tmp_path.rglob("*")) == before


def test_a_link_in_a_tar_is_not_followed(tmp_path):
    link = tarfile.TarInfo("photo.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(formats.write(tmp_path, {"own": b"1"}) / "own")
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        tar.addfile(link)
    with pytest.raises(UserError, match=r"photo\.png as a link"):
        contents(tmp_path / "x.tar")


def test_a_tar_cut_between_two_files_is_refused(tmp_path):
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        for name in "ab":
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    os.truncate(tmp_path / "x.tar", tarfile.BLOCKSIZE)
    with pytest.raises(UserError, match="truncated"):
        contents(tmp_path / "x.tar")


def test_sizes_past_the_limits_are_refused_from_the_headers(tmp_path):
    huge = tarfile.TarInfo("huge")
    huge.size = 2**40
    (tmp_path / "x.tar").write_bytes(huge.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    with pytest.raises(UserError, match="the limit is 32 GiB"):
        contents(tmp_path / "x.tar")
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("huge", b"")
        archive.getinfo("huge").file_size = 2**33
    with pytest.raises(UserError, match=r"huge needs 8\.0 GiB; the limit is 4 GiB"):
        contents(tmp_path / "x.zip")


def test_names_read_alike_from_windows_and_macos(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for name in ("a\\b", "cafe??/c", "__MACOSX/a/._b", "a/Thumbs.db", "a/.DS_Store", "./d"):
            archive.writestr(name, b"")
    # macOS writes decomposed UTF-8, without the flag that says so.
    unflagged = (tmp_path / "x.zip").read_bytes().replace(b"cafe??", "cafe\u0301".encode())
    (tmp_path / "x.zip").write_bytes(unflagged)
    assert list(contents(tmp_path / "x.zip")) == ["a/b", "caf\xe9/c", "d"]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    formats.write(tmp_path, {"elsewhere/a": b"1", "data/b": b"2"})
    (tmp_path / "data" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "data")
    assert contents(tmp_path / "data") == {"b": b"2", "linked/a": b"1"}


def test_a_name_in_code_page_437(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("caf?/a", b"1")
    (tmp_path / "x.zip").write_bytes((tmp_path / "x.zip").read_bytes().replace(b"caf?", b"caf\x82"))
    assert contents(tmp_path / "x.zip") == {"café/a": b"1"}
