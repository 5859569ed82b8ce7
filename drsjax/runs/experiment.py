"""An experiment: some methods on the same data, model, budget and seeds, in one workdir."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from drsjax._registry import ENCODERS, METHODS
from drsjax.errors import UserError, import_extra
from drsjax.settings import (
    AUTO,
    DataSettings,
    ModelSettings,
    ReadoutSettings,
    RunSettings,
    TrainSettings,
)
from drsjax.store.spec import RunSpec

if TYPE_CHECKING:  # Reading a config needs no JAX.
    from drsjax.methods.base import MethodSettings


@dataclass(frozen=True)
class Experiment:
    """The checked form of a config. `methods` maps each method to run to its settings."""

    methods: Mapping[str, MethodSettings]
    seeds: tuple[int, ...] = (0, 1, 2)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    run: RunSettings = field(default_factory=RunSettings)
    readout: ReadoutSettings = field(default_factory=ReadoutSettings)

    def __post_init__(self) -> None:
        valid = all(type(seed) is int and 0 <= seed < 2**32 for seed in self.seeds)
        if not self.seeds or not valid or len(set(self.seeds)) < len(self.seeds):
            raise UserError(f"seeds must be different whole numbers, 0 or more, not {self.seeds}")
        if self.run.tensorboard:
            import_extra("tensorboardX", "tensorboard")

    def beside(self, stored: Sequence[RunSpec]) -> Experiment:
        """For a workdir with these runs: it keeps their rules for data, and their plain head."""
        revision = max((spec.data.revision for spec in stored), default=self.data.revision)
        data = dataclasses.replace(self.data, revision=min(self.data.revision, revision))
        kinds = {spec.readout.kind for spec in stored if spec.data.scenario != "task"}
        if kinds == {"head"} and self.readout.kind == AUTO:
            return dataclasses.replace(self, data=data, readout=ReadoutSettings("head"))
        return dataclasses.replace(self, data=data)


def require_known(method: str, encoder: str) -> None:
    """Refuses a stored run that needs the user's own code, unless that has been registered."""
    for part, known in ((method, METHODS), (encoder, (*ENCODERS, AUTO))):
        if part not in known:
            raise UserError(f"{part} is not part of drsjax; name the file that has it, as --plugin")


def method_settings(spec: RunSpec) -> MethodSettings:
    require_known(spec.method, spec.model.encoder)
    try:
        return METHODS[spec.method].Settings(**spec.settings)
    except TypeError as error:
        raise UserError(f"the run has a setting that is unknown here ({error})") from error
