"""An experiment: some methods on the same data, model, budget and seeds, in one workdir."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drsjax import data, migrations, overview, problems, report, results, training, workdir
from drsjax.errors import UserError
from drsjax.methods.base import MethodSettings
from drsjax.problems import Problem
from drsjax.settings import DataSettings, ModelSettings, RunSettings, TrainSettings


@dataclass(frozen=True)
class Experiment:
    """The checked form of a config. `methods` maps each method to run to its settings."""

    methods: Mapping[str, MethodSettings]
    seeds: tuple[int, ...] = (0, 1, 2)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    run: RunSettings = field(default_factory=RunSettings)

    def __post_init__(self) -> None:
        valid = all(type(seed) is int and 0 <= seed < 2**32 for seed in self.seeds)
        if not self.seeds or not valid or len(set(self.seeds)) < len(self.seeds):
            raise UserError(f"seeds must be different whole numbers, 0 or more, not {self.seeds}")

    def config(self, method: str) -> dict[str, Any]:
        """Every setting that `method`'s results depend on."""
        shared = {"data": self.data, "model": self.model, "train": self.train}
        sections = {**shared, method: self.methods[method]}
        return {
            "seeds": list(self.seeds),
            **{k: dataclasses.asdict(v) for k, v in sections.items()},
        }


def _continuing(experiment: Experiment, root: Path) -> Experiment:
    """Gives each method that an earlier release began in `root` the defaults of that release."""
    methods = dict(experiment.methods)
    for name, settings in experiment.methods.items():
        if (path := root / name / "run.json").exists():
            stored = workdir.read_json(path, "config")["config"]
            if kept := migrations.earlier_defaults(name, stored, settings):
                listed = ", ".join(f"{key}={value}" for key, value in kept.items())
                print(f"{name} keeps the defaults that it began with: {listed}.")
                methods[name] = dataclasses.replace(settings, **kept)
    return dataclasses.replace(experiment, methods=methods)


def _prepare(
    experiment: Experiment, root: Path, arrays: Mapping[str, Any] | None
) -> tuple[Experiment, Problem, dict[str, dict[str, Any]]]:
    """The experiment as it will run, its problem, and what each method's run.json holds."""
    experiment = _continuing(experiment, root)
    dataset = data.load(experiment.data, arrays)
    shared = experiment.data, experiment.model, experiment.train
    problem = problems.build(dataset, *shared, experiment.seeds)
    experiment = dataclasses.replace(
        experiment, data=problem.data, model=problem.model, train=problem.train
    )
    seen = data.describe(dataset, experiment.data.name)
    runs = {name: {"config": experiment.config(name), "data": seen} for name in experiment.methods}
    return experiment, problem, runs


def inspect(experiment: Experiment, root: Path, arrays: Mapping[str, Any] | None = None) -> Path:
    """Prints the first seed's tasks, and writes their contact sheet into the workdir `root`."""
    experiment, problem, runs = _prepare(experiment, root, arrays)
    for name, settings in experiment.methods.items():
        problem.method(name, settings)
    workdir.check(root, runs)
    root.mkdir(parents=True, exist_ok=True)
    workdir.write_bytes(sheet := root / "tasks.png", overview.contact_sheet(problem))
    print(overview.header(problem, runs), overview.task_table(problem), sep="\n\n")
    print(f"\nContact sheet: {sheet}", flush=True)
    return sheet


def run(
    experiment: Experiment, root: Path, arrays: Mapping[str, Any] | None = None
) -> dict[str, results.Results]:
    """Runs or resumes each method in the workdir `root`, and prints the table of all it holds."""
    experiment, problem, runs = _prepare(experiment, root, arrays)
    methods = {name: problem.method(name, own) for name, own in experiment.methods.items()}
    class_names = problem.dataset.class_names

    def train(name: str, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        if not (folder / "run.json").exists():
            workdir.write_json(folder / "run.json", runs[name])
        driver = problem.driver(methods[name], experiment.run)
        progress = training.train(driver, folder, experiment.run.checkpoint_seconds)
        found = results.collect(name, runs[name], driver.schedule, progress, class_names)
        workdir.write_bytes(folder / "accuracy.png", report.accuracy_picture(found))
        workdir.write_json(folder / "timing.json", {"seconds": round(progress.seconds, 1)})
        workdir.write_json(folder / "results.json", found)  # last: it marks the method finished

    with workdir.claim(root, runs):
        print(f"{overview.header(problem, runs)}\nWorkdir   {root}\n", flush=True)
        for name in runs:
            if (root / name / "results.json").exists():
                print(f"{name} is already finished.", flush=True)
            else:
                train(name, root / name)
        finished = results.read_all(root)
        summary = results.summarise({name: finished[name] for name in (*runs, *finished)})
        workdir.write_json(root / "summary.json", {"methods": dict(sorted(summary.items()))})
    print(f"\n{report.table(summary)}", flush=True)
    return {name: finished[name] for name in runs}
