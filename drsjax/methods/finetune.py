"""`finetune`: each task in turn, with no stability term. It is the paper's "likelihood only"."""

from functools import partial

from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, MethodSettings

Settings = MethodSettings


def build(context: Context, settings: Settings) -> Method:
    """Plain training on `learner.State`. Another method can `_replace` its parts."""
    optimizer, loss = base.adam(context, settings), base.task_loss(context.model)
    return Method(
        init=partial(learner.init, context, optimizer),
        begin_task=partial(learner.begin_task, context.model, optimizer),
        step=lambda state, _, block: learner.descend(loss, optimizer, state, block),
        end_task=lambda state, task, _: learner.keep_head(state, task),
        predict=partial(learner.predict, context.model),
    )
