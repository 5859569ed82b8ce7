"""The learners. Each module has a `Settings` class and `build(context, settings) -> Method`."""

import dataclasses
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from drsjax.methods import (
    drs_kfac,
    drs_paper,
    finetune,
    joint,
    kfac_summed,
    kl_summed,
    renyi_summed,
    single,
)
from drsjax.methods.base import Context, Method, MethodSettings

METHODS: dict[str, Any] = {
    "drs_kfac": drs_kfac,
    "drs_paper": drs_paper,
    "finetune": finetune,
    "single": single,
    "joint": joint,
    "kl_summed": kl_summed,
    "renyi_summed": renyi_summed,
    "kfac_summed": kfac_summed,
}
BUILT_IN = tuple(METHODS)

# A method's name is also that of a section of the config, and of a folder in a workdir.
_TAKEN = (
    *("methods", "seeds", "data", "model", "train", "run"),
    *("report", "trials", "unfinished", "jobs"),
)


def register(
    name: str,
    build: Callable[[Context, Any], Method],
    settings: type[MethodSettings] = MethodSettings,
) -> None:
    """Adds your own method, which every command then takes by `name`.

    Args:
        name: Lower-case letters, digits and underscores.
        build: `build(context, settings)` gives the `Method`.
        settings: Its section of the config.
    """
    if not re.fullmatch("[a-z][a-z0-9_]*", name) or name in (*BUILT_IN, *_TAKEN):
        raise ValueError(f"{name!r} is taken, or is not lower-case letters, digits and underscores")
    if not issubclass(settings, MethodSettings) or "__dataclass_fields__" not in vars(settings):
        raise ValueError("settings must be a frozen dataclass that extends MethodSettings")
    if plain := [field.name for field in dataclasses.fields(settings) if not field.metadata]:
        raise ValueError(f"declare {', '.join(plain)} with drsjax.settings.setting(...)")
    METHODS[name] = SimpleNamespace(build=build, Settings=settings)
