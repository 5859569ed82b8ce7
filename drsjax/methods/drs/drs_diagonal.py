"""`drs_diagonal`: DRS with g = stability sum(F (w - w_old)^2) / 2, for a diagonal Fisher F."""

from drsjax import prox
from drsjax.methods import learner
from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract
from drsjax.methods.drs import diagonal_drs
from drsjax.methods.parts import diagonal

Settings = diagonal_drs.Settings


def build(context: Context, settings: Settings) -> Method:
    return diagonal_drs.build(prox.quadratic, context, settings)


CONTRACT = Contract(diagonal.rests_at_the_anchor, learner.NO_SPLITTING)
