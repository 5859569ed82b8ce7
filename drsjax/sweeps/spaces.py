"""The settings that tuning tries: the same number for each method, and the same on every call."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scipy.stats import qmc

from drsjax._registry import METHODS
from drsjax.config import Values
from drsjax.errors import UserError
from drsjax.store.migrations import Json
from drsjax.sweeps import grid

DEFAULT_TRIALS = 8
_MAX_DRAWS = 10_000


class Range(NamedTuple):
    """The numbers from `low` to `high`, on a logarithmic scale."""

    low: float
    high: float
    whole: bool = False

    def at(self, share: float) -> float:
        value = self.low * (self.high / self.low) ** share
        rounded = round(value) if self.whole else float(f"{value:.2g}")
        return min(max(rounded, self.low), self.high)


Axis = Range | list[object]


def _axis(key: str, given: object) -> Axis:
    if not isinstance(given, str) or ":" not in given:
        return grid.choices(key, given)
    ends = grid.choices(key, given.replace(":", ","))
    numbers = len(ends) == 2 and all(type(end) in (int, float) for end in ends)
    if not numbers or not 0 < ends[0] < ends[1] < math.inf:
        raise UserError(f"the range of {key} must be LOW:HIGH, with 0 < LOW < HIGH, not {given}")
    section, _, name = key.partition(".")
    return Range(ends[0], ends[1], type(getattr(METHODS[section].Settings, name)) is int)


def _around(values: Values, method: str) -> dict[str, Range]:
    """The settings that a method marks for tuning, about the config's values."""
    ranges = {}
    for field in dataclasses.fields(METHODS[method].Settings):
        key, factor = f"{method}.{field.name}", field.metadata["search"]
        if factor and values[key] > 0:
            is_whole = type(field.default) is int
            ranges[key] = Range(values[key] / factor, values[key] * factor, is_whole)
    return ranges


def _draws(axes: Mapping[str, Axis]) -> Iterator[Json]:
    """The Halton sequence, which fills a space evenly however soon it is cut off."""
    for shares in qmc.Halton(len(axes), scramble=False).random(_MAX_DRAWS)[1:].tolist():
        yield {
            key: axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]
            for (key, axis), share in zip(axes.items(), shares, strict=True)
        }


def _candidates(values: Values, method: str, space: Values) -> list[Json]:
    axes: Mapping[str, Axis]
    axes = {k: _axis(k, v) for k, v in sorted(space.items()) if k.startswith(f"{method}.")}
    first = []
    if not axes:
        axes = _around(values, method)
        first = [{key: values[key] for key in axes}]
    draws = [*first, *(_draws(axes) if axes else ())]
    return list({tuple(draw.values()): draw for draw in draws}.values())


def trials(values: Values, space: Values, count: int | None) -> dict[str, list[Json]]:
    """Each method's trials. Unless `space` has keys of its own, the first is the config itself."""
    for key in space:
        grid.check_key(key, values)
        if key.partition(".")[0] not in METHODS:
            raise UserError(
                f"{key} is shared by all methods, so it can't be tuned; for the rate, tune "
                "METHOD.rate_factor"
            )
    spaces = {method: _candidates(values, method, space) for method in values["methods"]}
    scarce = min(spaces, key=lambda method: len(spaces[method]))
    count = min(len(spaces[scarce]), DEFAULT_TRIALS) if count is None else count
    if count < 1:
        raise UserError(f"trials must be at least 1, not {count}")
    if count > len(spaces[scarce]):
        raise UserError(
            f"every method gets {count} trials, but the space of {scarce} has only "
            f"{len(spaces[scarce])}; widen it, or lower --trials"
        )
    return {method: candidates[:count] for method, candidates in spaces.items()}
