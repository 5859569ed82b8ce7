"""`joint`: all the tasks at once, each example through its own head. It is the paper's "Mix"."""

from drsjax.methods import base
from drsjax.methods.base import Context, Method, MethodSettings
from drsjax.methods.parts import all_heads

Settings = MethodSettings


def build(context: Context, settings: Settings) -> Method:
    return all_heads.plain(context, base.adam(context, settings))._replace(joint=True)
