"""Turns Matplotlib figures into files."""

import io
import textwrap
import warnings

import matplotlib
from matplotlib.figure import Figure

from drsjax.errors import printable
from drsjax.store.migrations import FORMAT


def literal(text: str, width: int = 60) -> str:
    """A user's text, wrapped, in a form that Matplotlib won't take for mathematics."""
    return textwrap.fill(printable(text), width).replace("$", r"\$")


def render(figure: Figure, suffix: str = "png") -> bytes:
    """A PNG, or a PDF with real fonts and no date."""
    version = f"drsjax format {FORMAT}"
    fields = {"Comment": version} if suffix == "png" else {"Subject": version, "CreationDate": None}
    buffer = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # It draws boxes instead.
        figure.savefig(buffer, format=suffix, dpi=120, metadata=fields)
    return buffer.getvalue()
