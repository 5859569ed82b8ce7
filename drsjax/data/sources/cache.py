"""Where decoded images are kept, and how to delete those that came from the user's own files."""

import os
import shutil
from pathlib import Path

from drsjax.errors import local_path


def home() -> Path:
    """drsjax's folder in the usual place for caches."""
    return local_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "drsjax"


def own_data() -> Path:
    return home() / "own-data"


def tfds_root() -> Path:
    return local_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return os.access(nearest, os.W_OK) and bool(nearest.stat().st_mode & 0o222)


def official_data() -> Path:
    """Where downloads and their images are written: TFDS's folder, unless that is read-only."""
    folders = tfds_root(), tfds_root() / "drsjax", tfds_root() / "downloads"
    return tfds_root() if all(map(_is_writable, folders)) else home() / "tensorflow_datasets"


def clear() -> list[Path]:
    """Deletes every cache of a local source, also those of releases before 0.10.0."""
    earlier = (tfds_root() / "drsjax").glob("[0-9a-f]" * 8 + "*/")
    folders = sorted([*own_data().glob("*/"), *earlier])
    for folder in folders:
        shutil.rmtree(folder)
    return folders
