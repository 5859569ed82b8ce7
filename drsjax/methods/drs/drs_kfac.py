"""`drs_kfac`: DRS with the exact prox of a Kronecker-factored Fisher penalty.

    x = prox_f(u)                 by K updates on the task's loss
    y = prox_g(2x - u)            in closed form
    u = u + relaxation (y - x)

This is our extension, not the paper's method. It builds on K-FAC (Martens and Grosse 2015) and the
online Kronecker Laplace approximation (Ritter, Botev and Barber 2018).
"""

from dataclasses import dataclass
from functools import partial

from drsjax.methods import learner
from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract
from drsjax.methods.drs import fisher
from drsjax.methods.penalty import SplitSettings, split
from drsjax.settings import one_of, setting


@dataclass(frozen=True)
class Settings(SplitSettings, fisher.FisherSettings):
    end_at: str = setting("y", "The iterate that a task ends at.", one_of("x", "y"))


def build(context: Context, settings: Settings) -> Method:
    f = partial(fisher.task_loss, context.model, settings)
    g = fisher.penalty(context.model, settings)
    optimizer = fisher.optimizer(context, settings)
    return split(g, context, optimizer, settings, loss=f, end_at_y=settings.end_at == "y")


CONTRACT = Contract(fisher.is_anchored, learner.NO_SPLITTING)
