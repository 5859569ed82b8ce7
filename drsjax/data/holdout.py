"""Holds examples out for testing or validation, with identical ones always on the same side."""

import hashlib

import numpy as np

from drsjax.data.dataset import Dataset, Ids, Images, members
from drsjax.errors import UserError

_TEST_FRACTION = 0.2
_OPEN, _KEPT, _HELD = range(3)


def _copy_ids(x: Images, ids: dict[bytes, int]) -> Ids:
    """For each example, a number that only its copies share. `ids` gains the new ones, by hash."""
    numbers = np.empty(len(x), int)
    for place, example in enumerate(x):
        values = example + 0 if x.dtype.kind == "f" else example  # Adding 0 turns -0.0 into 0.0.
        digest = hashlib.sha256(np.ascontiguousarray(values).data).digest()
        numbers[place] = ids.setdefault(digest, len(ids))
    return numbers


class Divider:
    """Divides one stratum after another. An example goes where any copy of it has gone."""

    def __init__(self, dataset: Dataset) -> None:
        count = len(dataset.y_train)
        self._ids = np.arange(count) if dataset.copy_ids is None else dataset.copy_ids
        self._sides = np.full(self._ids.max() + 1, _OPEN)

    def divide(self, shuffled: Ids, fraction: float, at_least: int = 0) -> None:
        """Holds out the first `fraction` of the distinct examples in `shuffled`, but never all."""
        ids = self._ids[shuffled]
        distinct = ids[np.sort(np.unique(ids, return_index=True)[1])]
        count = min(max(round(fraction * len(distinct)), at_least), len(distinct) - 1)
        missing = max(count - np.count_nonzero(self._sides[distinct] == _HELD), 0)
        undecided = distinct[self._sides[distinct] == _OPEN]
        self._sides[undecided[:missing]] = _HELD
        self._sides[undecided[missing:]] = _KEPT

    def is_held(self, examples: Ids) -> np.ndarray:
        return self._sides[self._ids[examples]] == _HELD


def _with_test_split(whole: Dataset) -> Dataset:
    """Sets a fifth of each class, person or class in a task aside, the same for every seed."""
    groups, strata = whole.groups, whole.y_train.astype(int)
    if groups:  # Earlier tasks come first, so that no later one affects them.
        within_group = strata if groups.kind == "task" else 0
        strata = groups.train * np.int64(len(whole.class_names)) + within_group
    distinct, strata = np.unique(strata, return_inverse=True)
    divider = Divider(whole)
    for examples in members(strata, len(distinct)):
        divider.divide(np.random.RandomState(0).permutation(examples), _TEST_FRACTION, at_least=1)
    test = divider.is_held(np.arange(len(strata)))
    if not test.any():
        raise UserError("no class has two different examples, so none can be held out for testing")
    note = "There is no test split, so a fixed fifth of the data is held out as one."
    return whole._replace(
        x_train=whole.x_train[~test],
        y_train=whole.y_train[~test],
        x_test=whole.x_train[test],
        y_test=whole.y_train[test],
        groups=groups and groups._replace(train=groups.train[~test], test=groups.train[test]),
        copy_ids=None if whole.copy_ids is None else whole.copy_ids[~test],
        notes=(*whole.notes, note),
    )


def completed(dataset: Dataset, revision: int = 2) -> Dataset:
    """A reader's dataset with a test split, and with its copies found and counted."""
    ids: dict[bytes, int] = {}
    train_ids, test_ids = _copy_ids(dataset.x_train, ids), _copy_ids(dataset.x_test, ids)
    dataset = dataset._replace(copy_ids=train_ids if revision > 1 else None)
    if not len(test_ids):
        return _with_test_split(dataset)
    fitted_ids, validation_ids = np.split(train_ids, [len(train_ids) - dataset.num_validation])
    in_test, in_validation = np.isin(test_ids, train_ids), np.isin(validation_ids, fitted_ids)
    notes = [
        f"{marks.sum():,} of the {len(marks):,} {split} examples are identical to a training "
        "example, which flatters their accuracy."
        for split, marks in (("test", in_test), ("validation", in_validation))
        if marks.any()
    ]
    return dataset._replace(notes=(*dataset.notes, *notes), num_test_copies=int(in_test.sum()))
