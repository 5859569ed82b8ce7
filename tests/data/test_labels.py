import unicodedata

import numpy as np
import pytest

from drsjax import data
from drsjax.data import labels
from drsjax.errors import UserError

DECOMPOSED = unicodedata.normalize("NFD", "café")


@pytest.mark.parametrize(
    ("known", "new", "expected"),
    [
        (["café", "tea"], [DECOMPOSED, "milk"], ["café", "milk"]),
        ([DECOMPOSED], ["café"], [DECOMPOSED]),
        (["Green tea", "7"], ["green_TEA ", "007"], ["Green tea", "7"]),
        (["a", "A"], ["A", "b"], ["A", "b"]),
        (["cat"], ["Cat", "cat"], ["Cat", "cat"]),
    ],
)
def test_one_class_keeps_one_name(known, new, expected):
    assert labels.matched(known, new) == expected


@pytest.mark.parametrize(
    ("known", "new"),
    [(["a", "b"], ["A", "C"]), (["cat", "Cat"], ["CAT"]), (["cat"], ["Cat", "CAT"])],
)
def test_an_ambiguous_name_is_refused(known, new):
    with pytest.raises(UserError, match="may or may not be"):
        labels.matched(known, new)


def test_ids_need_names_on_both_sides_or_neither():
    labels.check_ids(["0", "1"], ["1", "2"], [1, 2])
    labels.check_ids(["ant", "bee"], ["bee", "cat"], [1, 2])
    with pytest.raises(UserError, match="label 1 has no name"):
        labels.check_ids(["ant", "bee"], ["1", "2"], [1, 2])
    with pytest.raises(UserError, match="label 1 is called 'bee' here"):
        labels.check_ids(["0", "1"], ["bee", "cat"], [1, 2])


def test_two_unicode_forms_in_one_array_are_one_class():
    dataset = data.from_arrays(x=np.eye(9), y=["café", DECOMPOSED, "tea"] * 3)
    assert len(dataset.class_names) == 2
