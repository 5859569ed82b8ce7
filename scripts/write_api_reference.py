"""Rewrites docs/api.md from the signatures and docstrings in the source."""

import ast
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
INTRODUCTION = """# API reference

<!-- scripts/write_api_reference.py writes this page. -->

These names are public, with each shipped config's `get_config`. The rest may change in any release.
"""

# By file, the names to list. An empty text stands for all that have no leading underscore.
PUBLIC = {
    "api": "",
    "prediction": "Classifier Prediction Answer",
    "sweeps/runner": "Outcome",
    "config": "default_config",
    "data/__init__": "load Dataset",
    "errors": "UserError",
    "prox": "",
    "splitting": "",
    "optimizers": "",
    "linen": "",
    "curvature": "Fisher Memory batch_sums",
    "kronecker": "Factor factorize sketch dense apply",
    "divergence": "renyi_gaussian renyi_extended variance_weights weighted_renyi",
    "methods/__init__": "register",
    "methods/base": "Method Context MethodSettings BaselineSettings Task Info SumOverTask adam "
    "unless_padding task_loss summarise",
    "methods/penalty": "Penalty SplitSettings split summed",
    "methods/learner": "State shared network init begin_task descend iterate at_y keep_head "
    "predict plain with_u NO_SPLITTING",
    "methods/parts/episodes": "MetaSettings",
    "methods/parts/updates": "chosen",
    "methods/finetune": "build",
    "batch": "Batch",
    "settings": "setting one_of ANY POSITIVE NON_NEGATIVE DataSettings",
    "models/__init__": "register_encoder Params",
    "models/encoders": "register_encoder Dropout",
    "methods/contract": "Contract Trial flat",
    "checks": "Verdict",
    "models/network": "Model Output head_logits",
}

Definition = ast.FunctionDef | ast.ClassDef


def _block(text: str) -> str:
    """One paragraph of a Google-style docstring, as Markdown."""
    head, _, body = text.partition("\n")
    if head in ("Args:", "Attributes:"):
        items = re.split(r"\n(?=\S)", textwrap.dedent(body))
        pairs = (" ".join(item.split()).partition(": ") for item in items)
        return "\n".join(f"- `{name}`: {_prose(words)}" for name, _, words in pairs)
    if head in ("Returns:", "Raises:"):
        return f"**{head}** {_prose(' '.join(body.split()))}"
    if head == "Example:":
        return f"```python\n{textwrap.dedent(body)}\n```"
    if head.startswith(" "):
        return f"```\n{textwrap.dedent(text)}\n```"
    return _prose(" ".join(text.split()))


def _prose(text: str) -> str:
    return re.sub(r"`[^`]*`|[*<]", lambda match: "\\" * (len(match[0]) == 1) + match[0], text)


def _words(node: Definition) -> list[str]:
    if not (text := ast.get_docstring(node)):
        raise ValueError(f"{node.name} has no docstring")
    return [_block(block) for block in text.split("\n\n")]


def _signature(node: Definition) -> str:
    """Without annotations. A class shows its fields."""
    if isinstance(node, ast.ClassDef):
        fields = [ast.unparse(line.target) for line in node.body if isinstance(line, ast.AnnAssign)]
        return f"class {node.name}" + (f"({', '.join(fields)})" if fields else "")
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"{node.name}({ast.unparse(node.args).removeprefix('self, ')})"


def _entries(body: list[ast.stmt], names: list[str], prefix: str = "") -> Iterator[str]:
    defined = {node.name: node for node in body if isinstance(node, Definition)}
    if others := [f"`{name}`" for name in names if name not in defined]:
        yield f"It also has {', '.join(others)}."
    for name in filter(defined.get, names or [name for name in defined if name[0] != "_"]):
        node = defined[name]
        signature = textwrap.fill(_signature(node), 96, subsequent_indent="    ")
        yield from (f"### `{prefix}{name}`", f"```python\n{signature}\n```", *_words(node))
        if isinstance(node, ast.ClassDef) and name == "Classifier":
            yield from _entries(node.body, ["predict", "prepare", "classify"], f"{name}.")


def render() -> str:
    sections = []
    for file, names in PUBLIC.items():
        module = ast.parse((ROOT / "drsjax" / f"{file}.py").read_text("utf-8"))
        title = f"drsjax/{file}".removesuffix("/__init__").replace("/", ".")
        sections.append([f"## `{title}`", *_entries(module.body, names.split())])
    return "\n\n".join([INTRODUCTION.rstrip(), *itertools.chain(*sections)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
