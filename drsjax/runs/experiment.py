"""An experiment: some methods on the same data, model, budget and seeds, in one workdir."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drsjax import data
from drsjax.engine import problems
from drsjax.engine.problems import Problem
from drsjax.errors import UserError
from drsjax.methods.base import MethodSettings
from drsjax.reporting import terminal
from drsjax.runs import meta, outputs, overview, training
from drsjax.settings import AUTO, DataSettings, ModelSettings, RunSettings, TrainSettings
from drsjax.store import board, logs, migrations, results, workdir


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
        board.require(self.run)

    def config(self, method: str) -> dict[str, Any]:
        """Every setting that `method`'s results depend on."""
        shared = {"data": self.data, "model": self.model, "train": self.train}
        sections = {**shared, method: self.methods[method]}
        return {
            "seeds": list(self.seeds),
            **{k: dataclasses.asdict(v) for k, v in sections.items()},
        }

    def up_to_revision(self, revision: int) -> "Experiment":
        """With rules for the data that are no newer than those that a workdir began with."""
        dealing = dataclasses.replace(self.data, revision=min(self.data.revision, revision))
        return dataclasses.replace(self, data=dealing)

    def decided(self, problem: Problem) -> "Experiment":
        """With each "auto" as `problem` has it. Refuses a method that does not suit the problem."""
        for name, settings in self.methods.items():
            problem.method(name, settings)
        return dataclasses.replace(
            self, data=problem.data, model=problem.model, train=problem.train
        )


def _continuing(experiment: Experiment, root: Path) -> Experiment:
    """Gives each method that an earlier release began in `root` that release's defaults."""
    methods = dict(experiment.methods)
    for name, settings in experiment.methods.items():
        if (path := root / name / "run.json").exists():
            stored = workdir.read_json(path, "config")["config"]
            if kept := migrations.earlier_defaults(name, stored, settings):
                listed = ", ".join(f"{key}={value}" for key, value in kept.items())
                print(f"{name} keeps the defaults that it began with: {listed}.")
                methods[name] = dataclasses.replace(settings, **kept)
    dealing = experiment.up_to_revision(workdir.data_revision(root)).data
    begun = (workdir.read_json(path, "config")["config"] for path in root.glob("*/run.json"))
    if any("output_multiple" not in config["data"] for config in begun):  # before 0.4.0
        dealing = dataclasses.replace(dealing, output_multiple=1)
    return dataclasses.replace(experiment, methods=methods, data=dealing)


def _with_earlier_epochs(problem: Problem, root: Path) -> Problem:
    """Before 0.4.0, "auto" epochs followed the mean size of given tasks too."""
    earlier = problems.auto_epochs(problem.streams[0].sizes(), problem.train.batch_size)
    begun = (workdir.read_run(path)["config"]["train"] for path in root.glob("*/run.json"))
    if any(train["epochs"] == earlier for train in begun):
        return problem._replace(train=dataclasses.replace(problem.train, epochs=earlier))
    return problem


def _prepare(
    experiment: Experiment, root: Path, arrays: Mapping[str, Any] | None
) -> tuple[Experiment, Problem, dict[str, dict[str, Any]]]:
    """The experiment as it will run, its problem, and what each method's run.json holds."""
    experiment = _continuing(experiment, root)
    dataset = data.load(experiment.data, arrays, experiment.run.cache_data)
    shared = experiment.data, experiment.model, experiment.train
    problem = problems.build(dataset, *shared, experiment.seeds)
    if str(experiment.train.epochs) == AUTO and experiment.data.revision == 1:
        problem = _with_earlier_epochs(problem, root)
    experiment = experiment.decided(problem)
    seen = data.describe(dataset, experiment.data.name)
    runs = {name: {"config": experiment.config(name), "data": seen} for name in experiment.methods}
    return experiment, problem, runs


def _header(experiment: Experiment, problem: Problem, runs: Mapping[str, Any]) -> str:
    return overview.header(problem, experiment.methods, next(iter(runs.values()))["data"])


def inspect(
    experiment: Experiment,
    root: Path,
    arrays: Mapping[str, Any] | None = None,
    examples: bool = False,
) -> Path:
    """Prints the first seed's tasks, and writes their contact sheet into the workdir `root`.

    The sheet shows single examples of the user's own data only if `examples` asks for them.
    """
    source = experiment.data
    examples |= arrays is None and not source.path and not source.name.startswith("tfds:")
    experiment, problem, runs = _prepare(experiment, root, arrays)
    workdir.check(root, runs)
    root.mkdir(parents=True, exist_ok=True)
    workdir.write_bytes(sheet := root / "tasks.png", overview.contact_sheet(problem, examples))
    print(_header(experiment, problem, runs), overview.task_table(problem), sep="\n\n")
    hint = (
        "" if examples else " (class means; --examples draws single examples, and so stores them)"
    )
    print(f"\nContact sheet: {sheet}{hint}", flush=True)
    return sheet


def run(
    experiment: Experiment, root: Path, arrays: Mapping[str, Any] | None = None
) -> dict[str, results.Results]:
    """Runs or resumes each method in the workdir `root`, and prints the table of all it holds."""
    experiment, problem, runs = _prepare(experiment, root, arrays)
    for name, settings in experiment.methods.items():  # Bad data must not wait for its turn.
        if not outputs.is_finished(root / name):
            problem.check_fits(name, settings)
        if meta.is_due(problem, name, settings, root / name):
            meta.groups(problem, name, settings, experiment.run.cache_data)

    with workdir.claim(root, runs):
        print(f"{_header(experiment, problem, runs)}\nWorkdir   {root}\n", flush=True)
        for name, settings in experiment.methods.items():
            if outputs.begin(root / name, runs[name], problem, experiment.run):
                driver = problem.driver(name, settings, experiment.run)
                labels = logs.of_seeds(experiment.seeds, root / name)
                meta.begin(problem, name, settings, experiment.run, root / name, labels)
                state, progress = training.train(driver, root / name, experiment.run, labels)
                budgets = driver.schedule.budgets()
                found = results.collect(name, runs[name], problem, budgets, state, progress)
                outputs.write_probe(root / name, problem, name, settings, state)
                outputs.finish(root / name, found, progress.seconds)
        finished, summary = outputs.summarise(root, list(runs))
    print(terminal.with_warnings(terminal.table(summary), finished), flush=True)
    return finished
