"""Writes the report: one self-contained page, and its tables and figures as files."""

import base64
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from drsjax.errors import UserError, printable
from drsjax.reporting import comparisons, contents, drawing, gallery, tables
from drsjax.reporting.comparisons import Comparison
from drsjax.settings import assignments, varying
from drsjax.store import results, variants, workdir
from drsjax.store.files import read_json, write_bytes, write_json
from drsjax.store.migrations import FORMAT, Json

_MANIFEST = "report.json"


def _title(protocol: Json, protocols: Sequence[Json]) -> str:
    """Its data and scenario, then whatever tells it from the other protocols with those."""

    def headline(each: Json) -> str:
        name, count, scenario = (each[f"data.{key}"] for key in ("name", "num_tasks", "scenario"))
        return f"{name}, {count} tasks, {scenario}-incremental"

    keys = varying([other for other in protocols if headline(other) == headline(protocol)])
    short = {**protocol, "data.sha256": protocol["data.sha256"][:8]}
    return ", ".join([headline(protocol), *assignments("", {k: short.get(k) for k in keys})])


def _notes(comparison: Comparison) -> list[str]:
    notes, run = [], next(iter(comparison.runs().values()))
    if run["data"]["official_size"] is False:
        notes.append("This copy of the data is not the official set.")
    if run["data"]["extends"]:
        notes.append("Tasks were added without the earlier ones' data, so ACC and BWT are unknown.")
    if copies := run["data"]["num_test_copies"]:
        notes.append(f"{copies:,} test examples are identical to a training example.")
    if len({run["config"]["data"]["revision"] for run in comparison.runs().values()}) > 1:
        notes.append(
            "Some of these runs split and scale the data as before 0.10.0 (data.revision)."
        )
    for label, variant in comparison.variants.items():
        notes += [f"{label} {text}" for text in results.at_chance(variant.results)]
        for failure in variant.results["failed"]:
            notes.append(f"{label}: seed {failure['seed']} diverged, and is left out.")
        for path in dict.fromkeys(seed.path for seed in variant.repeats):
            notes.append(f"{label}: {path} repeats a seed, which counts once.")
    if len({tuple(run["seeds"]) for run in comparison.runs().values()}) > 1:
        notes.append("The rows do not all have the same seeds. Go by the paired differences.")
    records = contents.tuning_records(comparison)
    budgets = {(len(record["trials"]), len(record["seeds"])) for record in records.values()}
    if len(budgets) > 1 or 0 < len(records) < len(comparison.best):
        notes.append("The methods were not all tuned with the same budget.")
    return notes


def _gaps(paths: Sequence[Path]) -> list[str]:
    """What the workdirs were meant to hold, and lack."""
    gaps = [f"{folder} has not finished, and is left out." for folder in variants.unfinished(paths)]
    for record in (
        file for path in paths if path.is_dir() for file in path.rglob(workdir.SWEEP_FILE)
    ):
        errors = read_json(record)["errors"]
        gaps += [f"{cell} failed: {message}" for cell, message in errors.items()]
    return list(dict.fromkeys(gaps))


def _section(comparison: Comparison, title: str, prefix: str, files: dict[str, bytes]) -> Json:
    """What the template needs. It adds the comparison's own files to `files`."""
    built, pictures = contents.build(comparison), gallery.build(comparison)
    for table in built:
        for suffix, write in tables.FORMATS.items():
            files[f"{prefix}{table.name}.{suffix}"] = write(table).encode()
    for picture in pictures:
        for suffix in ("png", "pdf"):
            files[f"{prefix}{picture.name}.{suffix}"] = drawing.render(picture.figure, suffix)
    run = next(iter(comparison.runs().values()))
    return {
        "title": title,
        "data": run["data"],
        "chance": run["chance"],
        "protocol": " ".join(assignments("", comparison.protocol)),
        "notes": _notes(comparison),
        "tables": built,
        "pictures": [
            (p, base64.b64encode(files[f"{prefix}{p.name}.png"]).decode()) for p in pictures
        ],
        "prefix": prefix,
    }


def _html(**values: object) -> bytes:
    source = resources.files("drsjax.reporting").joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["shown"] = tables.shown
    return environment.from_string(source).render(format=FORMAT, **values).encode()


def _save(files: dict[str, bytes], out: Path) -> None:
    """Replaces an earlier report, and no other file."""
    manifest = out / _MANIFEST
    earlier = read_json(manifest)["files"] if manifest.exists() else []
    for name in files:
        if (out / name).exists() and name not in earlier:
            raise UserError(f"{out / name} is not part of a report. Use another --out")
    write_json(manifest, {"files": sorted({*earlier, *files})})
    for name, content in files.items():
        write_bytes(out / name, content)
    for path in out.iterdir():
        if path.name in earlier and path.name not in files:
            path.unlink()
    write_json(manifest, {"files": sorted(files)})


def write(paths: Sequence[Path], out: Path) -> Path:
    compared = comparisons.build(variants.find(paths))
    protocols = [comparison.protocol for comparison in compared]
    files: dict[str, bytes] = {}
    sections = []
    for number, comparison in enumerate(compared, 1):
        prefix = f"{number}_" if len(compared) > 1 else ""
        sections.append(_section(comparison, _title(comparison.protocol, protocols), prefix, files))
    gaps = _gaps(paths)
    if differing := varying(protocols):
        gaps.insert(0, f"Runs that differ in {', '.join(differing)} are kept in separate sections.")
    files["index.html"] = _html(sections=sections, gaps=gaps)
    _save(files, out)
    for section in sections:
        print(f"{printable(section['title'])}\n{tables.plain(section['tables'][0])}\n")
    for note in [*gaps, *(note for section in sections for note in section["notes"])]:
        print(f"Note: {printable(note)}")
    print(f"Report: {out / 'index.html'}", flush=True)
    return out / "index.html"
