"""The learners. Each module has a `Settings` class and `build(context, settings) -> Method`.

It may also have a `CONTRACT`, which `drsjax check` tests.
"""

import dataclasses
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from drsjax._registry import BUILT_IN_METHODS, METHODS
from drsjax.methods.base import Context, Method, MethodSettings
from drsjax.methods.contract import Contract

# A method's name is also that of a section of the config, and of a folder in a workdir.
_TAKEN = (
    *("methods", "seeds", "data", "model", "train", "readout", "run"),
    *("report", "trials", "unfinished", "jobs"),
)


def register(
    name: str,
    build: Callable[[Context, Any], Method],
    settings: type[MethodSettings] = MethodSettings,
    contract: Contract | None = None,
) -> None:
    """Adds your own method, which every command then takes by `name`.

    Args:
        name: Lower-case letters, digits and underscores. No built-in method may have it.
        build: `build(context, settings)` gives the `Method`.
        settings: Its section of the config.
        contract: Its own claims, for `drsjax check`.

    Raises:
        ValueError: If the name is taken or malformed, or `settings` is not a frozen dataclass that
            extends `MethodSettings`, with every field made by `setting`.
    """
    if not re.fullmatch("[a-z][a-z0-9_]*", name) or name in (*BUILT_IN_METHODS, *_TAKEN):
        raise ValueError(f"{name!r} is taken, or is not lower-case letters, digits and underscores")
    if not issubclass(settings, MethodSettings) or "__dataclass_fields__" not in vars(settings):
        raise ValueError("settings must be a frozen dataclass that extends MethodSettings")
    if plain := [field.name for field in dataclasses.fields(settings) if not field.metadata]:
        raise ValueError(f"declare {', '.join(plain)} with drsjax.settings.setting(...)")
    METHODS[name] = SimpleNamespace(build=build, Settings=settings, CONTRACT=contract)


def contract_of(name: str) -> Contract:
    return getattr(METHODS[name], "CONTRACT", None) or Contract()
