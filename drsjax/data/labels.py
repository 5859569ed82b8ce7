"""Tells which of some new classes a run already has, though they may be written differently."""

import unicodedata
from collections.abc import Iterable, Sequence

from drsjax.errors import UserError


def _exact(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _loose(name: str) -> str:
    """Without letter case, spacing or leading zeros."""
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
    return str(int(text)) if text.isdecimal() else text


def _by_loose_name(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(_loose(name), []).append(name)
    return groups


def lookalikes(names: Iterable[str]) -> list[str]:
    """The first names that differ only in case, spacing or leading zeros, if any do."""
    return next((group for group in _by_loose_name(names).values() if len(group) > 1), [])


def matched(known: Sequence[str], new: Sequence[str]) -> list[str]:
    """Each new name as `known` spells it, or as it is if it is that of a new class."""
    exact, loose = {_exact(name): name for name in known}, _by_loose_name(known)
    spelling_matters = lookalikes(known) or lookalikes(new)
    present = set(map(_exact, new))
    names = []
    for name in new:
        # A known class that the new data also has under its own name is not this one.
        similar = [other for other in loose.get(_loose(name), []) if _exact(other) not in present]
        if name in known or _exact(name) in exact:
            names.append(name if name in known else exact[_exact(name)])
        elif not similar:
            names.append(name)
        elif spelling_matters or (len(name) == 1 and name.isalpha()):
            raise UserError(
                f"the class {name!r} may or may not be the run's {similar[0]!r}; give it that "
                "name, or one that differs by more than case and spacing"
            )
        else:
            names.append(similar[0])
    return names


def check_ids(known: Sequence[str], new: Sequence[str], ids: Sequence[int]) -> None:
    """Refuses numeric labels, `ids`, that have names on only one side."""
    numbers = [name for name in known if name.removeprefix("-").isdecimal()]
    for name, label in zip(new, map(str, ids), strict=False):
        if name in known:
            continue
        if name == label and len(numbers) < len(known):
            raise UserError(
                f"the label {label} has no name, so it may be one of the run's named classes; give "
                "class_names, or the labels as text"
            )
        if name != label and label in numbers:
            raise UserError(
                f"the label {label} is called {name!r} here, and the run has a class {label} "
                "with no name; leave class_names out if they are one class, or else give the "
                "labels as text"
            )
