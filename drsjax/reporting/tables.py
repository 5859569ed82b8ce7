"""A table, and its text in each format. Names stay text in all of them."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from drsjax.errors import printable
from drsjax.reporting.estimates import Estimate
from drsjax.store.migrations import FORMAT

_VERSION = f"drsjax format {FORMAT}"
_LATEX = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # These would be arguments of the line break before them.
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "-{}"},
    **{'"': r"\texttt{\char34}", "`": r"\texttt{\char18}"},
}


class Number(NamedTuple):
    """A number, or NaN, and the decimals that people see of it."""

    value: float
    decimals: int = 0


class Table(NamedTuple):
    """`name` is for files. A column holds text, `Number`s or `Estimate`s."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    name: str = ""
    title: str = ""

    @property
    def numeric(self) -> list[bool]:
        return [not isinstance(cell, str) for cell in self.rows[0]]


def shown(cell: str | Number | Estimate) -> str:
    if isinstance(cell, str):
        return printable(cell)
    if isinstance(cell, Number):
        return "-" if math.isnan(cell.value) else f"{cell.value:z,.{cell.decimals}f}"
    if math.isnan(cell.mean):
        return "-"
    return f"{cell.mean:z.1f}" + ("" if math.isnan(cell.margin) else f" ± {cell.margin:.1f}")


def _laid_out(
    table: Table, form: str, text: Callable[[str], str] = str, number: Callable[[str], str] = str
) -> str:
    rows = [[(text if isinstance(c, str) else number)(shown(c)) for c in row] for row in table.rows]
    align = ["right" if numeric else "left" for numeric in table.numeric]
    headers = [text(shown(header)) for header in table.headers]
    return tabulate(rows, headers, form, disable_numparse=True, colalign=align)


def plain(table: Table) -> str:
    return f"{table.caption}\n\n".lstrip() + _laid_out(table, "simple")


def to_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~$&#@]|:(?=//)", r"\\\g<0>", text)

    return f"<!-- {_VERSION} -->\n{escaped(table.caption)}\n\n{_laid_out(table, 'pipe', escaped)}\n"


def to_latex(table: Table) -> str:
    """A bare tabular, for a table environment of your own. It needs no package."""

    def number(text: str) -> str:
        return "--" if text == "-" else "${}$".format(text.replace("±", r"\pm").replace(",", "{,}"))

    body = _laid_out(table, "latex_raw", lambda text: text.translate(str.maketrans(_LATEX)), number)
    return f"% {_VERSION}\n% {printable(table.caption)}\n{body}\n"


def _fields(cell: str | Number | Estimate) -> list[str]:
    if isinstance(cell, str):  # A spreadsheet would run text that opens like a formula.
        text = printable(cell)
        return [f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text]
    values = [cell.value] if isinstance(cell, Number) else cell
    return ["" if math.isnan(value) else f"{value:.12g}" for value in values]


def to_csv(table: Table) -> str:
    """Unrounded. An estimate takes two columns: its mean, and half its interval's width."""
    headers = []
    for header, cell in zip(table.headers, table.rows[0], strict=True):
        headers += _fields(header)
        if isinstance(cell, Estimate):
            headers += _fields(f"{header} ci95")
    rows = ([*(f for cell in row for f in _fields(cell)), FORMAT] for row in table.rows)
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([[*headers, "format"], *rows])
    return buffer.getvalue()


FORMATS = {"md": to_markdown, "tex": to_latex, "csv": to_csv}
