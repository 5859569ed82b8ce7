"""Rewrites the tables that end docs/config.md, from the settings' own descriptions."""

from pathlib import Path

from drsjax import config

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
MARKER = "<!-- scripts/write_config_reference.py writes the rest of this page. -->\n"


def render() -> str:
    sections: dict[tuple[tuple[str, str, str], ...], list[str]] = {}
    for name, section in config.sections().items():
        sections.setdefault(tuple(config.reference(section)), []).append(f"`{name}`")
    lines = []
    for rows, names in sections.items():
        lines += ["", f"### {', '.join(names)}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{key}` | `{default}` | {text} |" for key, default, text in rows]
    return MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARKER)[0] + render(), "utf-8")
