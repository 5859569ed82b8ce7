"""Reads a dataset's files, downloaded or local, without keeping what it decodes."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from drsjax._registry import DATASETS
from drsjax.data.dataset import Dataset
from drsjax.data.decoding import files, images
from drsjax.data.sources import cache, catalog


class Origin(NamedTuple):
    """A value of `data.name`, with the local copy if there is one, and `data.image_size`."""

    name: str
    path: Path | None
    image_size: int

    @property
    def is_prepared(self) -> bool:
        return self.name.startswith("tfds:")

    @property
    def is_official(self) -> bool:
        return self.path is None and not self.is_prepared

    @property
    def _entry(self) -> catalog.Entry:
        return DATASETS["custom" if self.is_prepared else self.name]

    @property
    def side(self) -> int:
        return self.image_size or self._entry.side

    def _download(self, file: catalog.Download) -> Path:
        from drsjax.data.sources import downloads  # Most commands need no HTTP library.

        # TFDS's folder for files downloaded by hand. MNIST's names recur in Fashion-MNIST.
        folder = f"drsjax_{self.name}" if len(self._entry.downloads) > 1 else ""
        place = Path("downloads", "manual", folder, file.name)
        root = cache.tfds_root() if (cache.tfds_root() / place).exists() else cache.official_data()
        return downloads.fetch(file, root / place)

    def _paths(self) -> dict[PurePosixPath, Path]:
        if self.is_prepared:
            from drsjax.data.sources import prepared  # Other sources need no TFDS.

            folder = Path(prepared.find(self.name, self.path).data_dir)
            return files.on_disk(folder, self._entry.reader.wanted)
        if self.path:
            return files.on_disk(self.path, self._entry.reader.wanted)
        return {PurePosixPath(file.name): self._download(file) for file in self._entry.downloads}

    def digest(self) -> str:
        """Changes whenever the files do."""
        return "official" if self.is_official else files.digest(self._paths())

    def read(self) -> Dataset:
        if self.is_prepared:
            from drsjax.data.sources import prepared

            dataset = prepared.parse(prepared.find(self.name, self.path), self.side)
        else:
            with files.listing(self._paths(), self._entry.reader.wanted) as listing:
                dataset = self._entry.reader.parse(listing, self.side)
        return images.resize(dataset, self.side)._replace(from_files=True)
