"""Reads EMNIST's IDX files (Cohen et al. 2017), or LEAF's JSON of it (Caldas et al. 2018)."""

import json
import string
from pathlib import PurePosixPath

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, assemble, joined, natural_key, split_named
from drsjax.data.readers import idx
from drsjax.errors import UserError

_BY_CLASS = tuple(string.digits + string.ascii_uppercase + string.ascii_lowercase)
_MERGED = (*_BY_CLASS[:36], *"abdefghnqrt")
_CLASS_NAMES = {
    "emnist-byclass-": _BY_CLASS,
    "emnist-bymerge-": _MERGED,
    "emnist-balanced-": _MERGED,
    "emnist-letters-": ("", *string.ascii_uppercase),  # Its labels start at 1.
    "emnist-digits-": _BY_CLASS[:10],
    "emnist-mnist-": _BY_CLASS[:10],
}


def wanted(name: PurePosixPath) -> bool:
    return name.suffix == ".json" or name.name == "gzip.zip" or bool(idx.NAME.fullmatch(name.name))


def _from_idx(listing: Listing, prefixes: list[str]) -> Dataset:
    if len(prefixes) > 1 and prefixes[0] != "emnist-byclass-":
        raise UserError(f"holds {'*, '.join(prefixes)}*; give ByClass, or a folder of one")
    stored = idx.splits(listing, prefixes[0])
    upright = {name: split._replace(x=split.x.swapaxes(1, 2)) for name, split in stored.items()}
    return assemble(upright, _CLASS_NAMES[prefixes[0]])


def _leaf_users(file: File) -> list[Split]:
    """{"user_data": {user: {"x": rows of 784 values from 0 to 1, "y": labels}}, ...}."""
    content, users = file.read(), []
    try:
        for user, data in json.loads(content)["user_data"].items():
            x, y = np.array(data["x"], np.float32), np.array(data["y"], np.float32)
            if x.size == y.size == 0:
                continue
            if x.shape != (len(y), 784) or y.ndim != 1:
                raise ValueError(f"user {user} has x of shape {x.shape} and y of shape {y.shape}")
            if not (((x >= 0) & (x <= 1)).all() and np.isin(y, range(len(_BY_CLASS))).all()):
                raise ValueError(
                    f"user {user} has NaN, pixels outside 0 to 1 or labels outside 0 to 61"
                )
            images = np.rint(255 * x).astype(np.uint8).reshape(-1, 28, 28)
            users.append(Split(images, y, np.full(len(y), user)))
        if not users:
            raise ValueError("it has no examples")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{file.name} is not whole LEAF JSON of FEMNIST: {error!r}") from error
    return users


def _from_leaf(shards: list[File]) -> Dataset:
    by_split: dict[str, list[File]] = {}
    for file in shards:
        split = split_named(file.name.name) or split_named(file.name.parent.name)
        by_split.setdefault(split, []).append(file)
    if len(by_split) > 1:
        by_split.pop("", None)  # LEAF leaves all_data and sampled_data beside train and test.
    splits = {}
    for split, files in by_split.items():
        folders = sorted({str(file.name.parent) for file in files})
        if len(folders) > 1:
            raise UserError(f"holds both {folders[0]} and {folders[1]}; give the folder of one")
        files.sort(key=lambda file: natural_key(file.name.name))
        splits[split] = joined([user for file in files for user in _leaf_users(file)])
    # LEAF's iid mode pools the writers and deals them to numbered pseudo-users.
    users = [split.groups for split in splits.values() if split.groups is not None]
    numbered = np.strings.isdecimal(np.concatenate(users)).all()
    return assemble(splits, _BY_CLASS, group_kind="shard" if numbered else "writer")


def parse(listing: Listing, side: int) -> Dataset:
    matches = [idx.NAME.fullmatch(file.name.name) for file in listing.files]
    present = {match["prefix"] for match in matches if match}
    if prefixes := [prefix for prefix in _CLASS_NAMES if prefix in present]:
        return _from_idx(listing, prefixes)
    if shards := [file for file in listing.files if file.name.suffix == ".json"]:
        return _from_leaf(shards)
    raise UserError("not EMNIST: expected emnist-byclass-*-ubyte.gz files, or LEAF's .json files")
