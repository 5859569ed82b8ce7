"""`finetune`: each task in turn, with no stability term. It is the paper's "likelihood only"."""

from drsjax.methods import learner
from drsjax.methods.base import Context, Method, MethodSettings
from drsjax.methods.parts import updates

Settings = MethodSettings


def build(context: Context, settings: Settings) -> Method:
    """Plain training on `learner.State`. Another method can `_replace` its parts."""
    return learner.plain(context, updates.chosen(context, settings))
