"""`drs_l1`: DRS with g = stability sum(F |w - w_old|), for a diagonal Fisher F."""

from dataclasses import dataclass

from drsjax import prox
from drsjax.methods import learner
from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.drs import diagonal_drs
from drsjax.settings import inherited


@dataclass(frozen=True)
class Settings(diagonal_drs.Settings):
    stability: float = inherited(diagonal_drs.Settings, "stability", 15.0)


def build(context: Context, settings: Settings) -> Method:
    return diagonal_drs.build(prox.l1, context, settings)


def holds_weights_exactly(trial: Trial) -> bool:
    """The weight with the largest Fisher comes through the next task bit for bit."""
    first, second = trial.states[1:3]
    same = flat(learner.network(first.params)) == flat(learner.network(second.params))
    return bool(same[flat(first.memory.weights).argmax()] and not same.all())


CONTRACT = Contract(holds_weights_exactly, learner.NO_SPLITTING, settings={"stability": 100.0})
