"""The settings that tuning tries: the same number for each method, and the same on every call."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from scipy.stats import qmc

from drsjax.errors import UserError
from drsjax.methods import METHODS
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


Axis = Range | list[Any]


def _axis(key: str, given: Any) -> Axis:
    if not isinstance(given, str) or ":" not in given:
        return grid.choices(key, given)
    ends = grid.choices(key, given.replace(":", ","))
    numbers = len(ends) == 2 and all(type(end) in (int, float) for end in ends)
    if not numbers or not 0 < ends[0] < ends[1] < math.inf:
        raise UserError(f"the range of {key} must be LOW:HIGH, with 0 < LOW < HIGH, not {given}")
    section, _, name = key.partition(".")
    return Range(ends[0], ends[1], type(getattr(METHODS[section].Settings, name)) is int)


def _around(values: Mapping[str, Any], method: str) -> dict[str, Range]:
    """The settings that a method marks for tuning, about the config's values."""
    found = {}
    for field in dataclasses.fields(METHODS[method].Settings):
        key, factor = f"{method}.{field.name}", field.metadata["search"]
        if factor and values[key] > 0:
            found[key] = Range(
                values[key] / factor, values[key] * factor, type(field.default) is int
            )
    return found


def _draws(axes: Mapping[str, Axis]) -> Iterator[dict[str, Any]]:
    """The Halton sequence, which fills a space evenly however soon it is cut off."""
    for shares in qmc.Halton(len(axes), scramble=False).random(_MAX_DRAWS)[1:].tolist():
        yield {
            key: axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]
            for (key, axis), share in zip(axes.items(), shares, strict=True)
        }


def _candidates(
    values: Mapping[str, Any], method: str, space: Mapping[str, Any]
) -> list[dict[str, Any]]:
    axes: Mapping[str, Axis]
    axes = {k: _axis(k, v) for k, v in sorted(space.items()) if k.startswith(f"{method}.")}
    first = []
    if not axes:
        axes = _around(values, method)
        first = [{key: values[key] for key in axes}]
    draws = [*first, *(_draws(axes) if axes else ())]
    return list({tuple(draw.values()): draw for draw in draws}.values())


def trials(
    values: Mapping[str, Any], space: Mapping[str, Any], count: int | None
) -> dict[str, list[dict[str, Any]]]:
    """Each method's trials. Unless `space` has keys of its own, the first is the config itself."""
    for key in space:
        grid.check_key(key, values)
        if key.partition(".")[0] not in METHODS:
            raise UserError(
                f"{key} is shared by all methods, so it can't be tuned; for the rate, tune "
                "METHOD.rate_factor"
            )
    found = {method: _candidates(values, method, space) for method in values["methods"]}
    scarce = min(found, key=lambda method: len(found[method]))
    count = min(len(found[scarce]), DEFAULT_TRIALS) if count is None else count
    if count < 1:
        raise UserError(f"trials must be at least 1, not {count}")
    if count > len(found[scarce]):
        raise UserError(
            f"every method gets {count} trials, but the space of {scarce} has only "
            f"{len(found[scarce])}; widen it, or lower --trials"
        )
    return {method: own[:count] for method, own in found.items()}
