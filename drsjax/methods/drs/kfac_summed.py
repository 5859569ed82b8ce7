"""`kfac_summed`: `drs_kfac`'s penalty added to the loss, without splitting."""

from functools import partial

from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract
from drsjax.methods.drs import fisher
from drsjax.methods.penalty import summed

Settings = fisher.FisherSettings


def build(context: Context, settings: Settings) -> Method:
    f = partial(fisher.task_loss, context.model, settings)
    g = fisher.penalty(context.model, settings)
    return summed(g, context, fisher.optimizer(context, settings), loss=f)


# On the tiny tasks, Adam amplifies rounding the more, the stiffer the penalty is.
CONTRACT = Contract(fisher.is_anchored, settings={"stability": 0.2})
