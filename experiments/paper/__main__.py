"""Runs what a study still lacks, then writes the page from all the records.

    python -m experiments.paper headline --path cifar100=cifar100.npz
    python -m experiments.paper page    # runs nothing

An interrupted run resumes.
"""

import argparse
import fnmatch
import sys
from pathlib import Path
from typing import Any

import filelock

from drsjax._registry import DATASETS
from drsjax.errors import UserError, one_line
from drsjax.store import files
from experiments.paper import (
    ablation,
    forgetting,
    headline,
    page,
    plasticity,
    running,
    splitting,
    tables,
    transfer,
    tuning,
)
from experiments.paper.protocols import PROTOCOLS
from experiments.paper.records import Store

STUDIES: dict[str, Any] = {
    module.__name__.rpartition(".")[2]: module
    for module in (headline, tables, plasticity, forgetting, ablation, transfer, splitting, tuning)
}
INTRODUCTION = Path(__file__).with_name("introduction.md")


def _progress(store: Store, study: Any) -> tuple[int, int]:
    records = [store.record(arm, seed) for arm in study.ARMS for seed in arm.seeds_in(store.full)]
    return len(records) - records.count(None), len(records)


def _provenance(store: Store) -> dict[str, str]:
    """The machines and the data that the records come from."""
    records = [record for name in PROTOCOLS for record in store.records(name).values()]
    forms = {
        "environment": "{device} with jax {jax}",
        "data": "{name} with {num_train:,} training images",
    }
    return {
        key: "; ".join(sorted({form.format(**record[key]) for record in records})) or "nothing yet"
        for key, form in forms.items()
    }


def compose(store: Store, pictures: str) -> tuple[str, dict[str, Any]]:
    """The page, and its figures by their paths from it, in the folder `pictures`."""
    claims = (claim for study in STUDIES.values() for claim in study.CLAIMS)
    verdicts = page.table(("Claim", "Verdict"), ([c.text, c.verdict(store)] for c in claims))
    fields = {**_provenance(store), "verdicts": verdicts}
    blocks = [INTRODUCTION.read_text(encoding="utf-8").format(**fields).strip()]
    figures: dict[str, Any] = {}
    for name, study in STUDIES.items():
        done, total = _progress(store, study)
        command = f"`python -m experiments.paper {name}{' --full' * store.full}`"
        blocks += [f"## {study.__doc__}", f"{command}: {done} of its {total} runs are made."]
        if done:
            section = study.section(store)
            drawn = {f"{pictures}/{stem}.png": figure for stem, figure in section.pictures.items()}
            blocks += [*section.blocks, *(f"![{study.__doc__}]({path})" for path in drawn)]
            figures |= drawn
    return "\n\n".join(blocks) + "\n", figures


def _local_copy(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if name not in DATASETS or not path:
        raise argparse.ArgumentTypeError(f"give NAME=PATH, with one of {', '.join(DATASETS)}")
    return name, path


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("study", choices=(*STUDIES, "page"))
    add("--full", action="store_true", help="the setting for a GPU, with a page of its own")
    add("--path", action="append", default=[], type=_local_copy, metavar="DATASET=PATH")
    add("--only", nargs="+", default=["*"], metavar="PROTOCOL/METHOD", help="with * for any")
    add("--seeds", nargs="+", type=int, help="only these of the study's seeds")
    add("--jobs", type=int, default=1, help="processes, which hide each other's compilation")
    add("--timed", action="store_true", help="keep each run's seconds; run nothing else meanwhile")
    add("--workdir", type=Path, default=Path("runs/paper"), help="for checkpoints and logs")
    add("--out", type=Path, default=Path(), help="the folder that holds results/ and docs/")
    options = parser.parse_args(arguments)
    name = "paper-full" if options.full else "paper"
    store = Store(options.out / "results" / name, options.full)

    if options.study != "page":
        cells = [
            (arm, seed)
            for arm in STUDIES[options.study].ARMS
            if any(
                fnmatch.fnmatchcase(f"{arm.protocol}/{arm.label}", glob) for glob in options.only
            )
            for seed in arm.seeds_in(store.full)
            if not options.seeds or seed in options.seeds
        ]
        if not cells:
            raise UserError(f"--only and --seeds leave none of the runs of {options.study}")
        if options.jobs < 1 or (options.timed and options.jobs > 1):
            raise UserError("--jobs must be 1 or more, and 1 with --timed")
        place = running.Place(store, options.workdir, dict(options.path), options.timed)
        running.run(place, [cell for cell in cells if not store.record(*cell)], options.jobs)

    (docs := options.out / "docs").mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(options.workdir / ".lock"):
        text, figures = compose(Store(store.folder, store.full), name)  # with other processes' runs
        for path, figure in figures.items():
            page.save(figure, docs / path)
        files.write_bytes(docs / f"{name}.md", text.encode())
    print(f"Wrote {docs / name}.md")


if __name__ == "__main__":
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"error: {one_line(error)}")
