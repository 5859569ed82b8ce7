"""`joint`: all the tasks at once, each example through its own head. It is the paper's "Mix"."""

from drsjax.methods.base import Context, Method, MethodSettings
from drsjax.methods.parts import all_heads, updates

Settings = MethodSettings


def build(context: Context, settings: Settings) -> Method:
    return all_heads.plain(context, updates.chosen(context, settings))._replace(joint=True)
