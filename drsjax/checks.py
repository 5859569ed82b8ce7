"""The contract suite: what every method owes the driver, tried on three tiny tasks."""

import collections
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from drsjax import batch, data
from drsjax._trees import PyTree, take
from drsjax.engine import loop, problems
from drsjax.engine.driver import Driver
from drsjax.engine.loop import Snapshot
from drsjax.engine.problems import Problem
from drsjax.engine.schedule import Traced
from drsjax.errors import UserError, naming
from drsjax.methods import METHODS, contract_of, learner
from drsjax.methods.base import Method, MethodSettings
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.models import ENCODERS, layers
from drsjax.settings import DataSettings, ModelSettings, RunSettings, TrainSettings
from drsjax.store import checkpoints

_MODEL = ModelSettings(encoder="tiny (for checks)", latent_size=8, decoder_depth=0)
_TRAIN = TrainSettings(epochs=20, batch_size=16, learning_rate=3e-3)  # 75 steps: 5 of padding
_NUM_TASKS, _SEED, _LEARNED = 3, 1, 0.8
# Runs are compared by their distance, as a share of how far training moved the weights.
_SAME = 2e-3


class Verdict(NamedTuple):
    """One check. `passed` is None if it does not apply, and `detail` gives what was measured."""

    check: str
    passed: bool | None
    detail: str


def _tiny(x: Array, *_: object) -> Array:
    return layers.dense_relu(layers.flatten(jax.nn.relu(layers.Conv(12, stride=2)(x))), 32)


def _problem(scenario: str, *seeds: int) -> Problem:
    """Each class is one random picture under heavy noise, so that no loss vanishes."""
    rng, labels = np.random.RandomState(0), np.arange(2 * _NUM_TASKS).repeat(30)
    pictures = rng.normal(128, 35, (2 * _NUM_TASKS, 4, 4, 1))[labels]
    x, x_test = (rng.normal(pictures, 35).clip(0, 255).astype(np.uint8) for _ in range(2))
    dataset = data.from_arrays(x_train=x, y_train=labels, x_test=x_test, y_test=labels)
    dealing = DataSettings(scenario=scenario, num_tasks=_NUM_TASKS, validation_fraction=0.0)
    return problems.build(dataset, dealing, _MODEL, _TRAIN, seeds)


def _run(driver: Driver, evaluate: bool = False) -> list[Snapshot]:
    """The snapshots before any task and after each."""
    progress = loop.no_progress(len(driver.schedule.streams), _NUM_TASKS)
    start = Snapshot(driver.to_host(driver.init()), progress)
    return [start, *loop.snapshots(driver, start, evaluate=evaluate)]


def _states(run: list[Snapshot], position: int) -> list[PyTree]:
    return [take(snapshot.state, position) for snapshot in run]


def _resumed(driver: Driver, start: Snapshot) -> PyTree:
    """The last state of a run from `start` that goes through a checkpoint after one block."""
    early = next(loop.snapshots(driver, start, seconds=0, evaluate=False))
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.save(Path(folder), 0, early)
        like = loop.blank(driver.method, 1, _NUM_TASKS)
        restored = checkpoints.restore(Path(folder, "0"), like)
    return [restored, *loop.snapshots(driver, restored, evaluate=False)][-1].state


def _ignores_its_batch(trial: Trial, scenario: str) -> bool:
    """Whether an image's logits stay the same when the others in its batch change."""
    predict = jax.jit(trial.method.predict)
    images, task_id = np.array(trial.batch.images), 0 if scenario == "task" else None
    before = np.asarray(predict(trial.states[-1], task_id, images))[0]
    others = np.concatenate([images[:1], 1 + 2 * images[1:]])
    return np.allclose(np.asarray(predict(trial.states[-1], task_id, others))[0], before, atol=1e-4)


def _weights(state: PyTree) -> np.ndarray:
    return flat(learner.network(state.params) if isinstance(state, learner.State) else state)


def _distance(states: list[PyTree], others: list[PyTree], stage: int = -1) -> float:
    ours, theirs = _weights(states[stage]), _weights(others[stage])
    if ours.shape != theirs.shape:
        return np.inf
    moved = np.linalg.norm(theirs - _weights(others[0]))
    return float(np.linalg.norm(ours - theirs) / max(moved, 1e-3 * np.linalg.norm(theirs)))


def _equal(a: PyTree, b: PyTree) -> bool:
    return np.array_equal(flat(a), flat(b), equal_nan=True)


@functools.lru_cache(maxsize=8)
def _reference(name: str, build: object, settings: MethodSettings, scenario: str) -> list[PyTree]:
    """`build` is there for the cache, since a name may be registered anew."""
    return _states(_run(_problem(scenario, _SEED).driver(name, settings, RunSettings())), 0)


def _like(name: str, settings: MethodSettings, scenario: str) -> list[PyTree]:
    """The states of another method, under the settings that both have."""
    module = METHODS[name]
    shared = vars(module.Settings()).keys() & vars(settings).keys()
    alike = module.Settings(**{key: getattr(settings, key) for key in shared})
    return _reference(name, module.build, alike, scenario)


class _Subject:
    """A method's runs: seed 1 alone, and in a vmap beside seed 0 and itself at strength zero."""

    def __init__(self, name: str, changes: Mapping[str, object], scenario: str) -> None:
        self.name, self.scenario, self.contract = name, scenario, contract_of(name)
        with naming(name, "."):
            self.settings = METHODS[name].Settings(**{**self.contract.settings, **changes})
        self.problem = problem = _problem(scenario, _SEED)
        self.method = problem.method(name, self.settings)
        self.traces: collections.Counter[str] = collections.Counter()
        traced = problems.traced(problem.train, self.settings)
        arguments = problem.dataset, problem.streams, [traced], problem.train, RunSettings()
        self.driver = Driver(self._counting, *arguments)
        self.alone = _run(self.driver, evaluate=True)
        self.states = _states(self.alone, 0)

        off = self.contract.off
        self.has_base = off is not None and off.keys() <= traced.keys()
        if off and not self.has_base and off is not Contract().off:
            absent = ", ".join(sorted(off.keys() - traced.keys()))
            raise UserError(
                f"the contract of {name} sets {absent}, but it has no such traced setting"
            )
        each = [traced, traced, {**traced, **(off if self.has_base and off else {})}]
        mapped = _problem(scenario, 0, _SEED, _SEED)
        self.mapped = _run(mapped.driver(name, self.settings, RunSettings(len(each)), each))

    def _counting(self, traced: Traced) -> Method:
        method = problems.build_method(self.name, self.problem.context, self.settings, traced)

        def counted(part: str) -> Callable[..., PyTree]:
            def call(*arguments: PyTree) -> PyTree:
                self.traces[part] += 1
                return getattr(method, part)(*arguments)

            return call

        parts: Any = {part: counted(part) for part in ("begin_task", "step", "end_task", "predict")}
        return method._replace(**parts)

    @functools.cached_property
    def trial(self) -> Trial:
        schedule, dataset = self.driver.schedule, self.problem.dataset
        picks = take(schedule.block(0, 0, 1).picks, 0)
        picks = picks._replace(indices=schedule.indices["train"][0][0][picks.indices])
        examples = batch.Examples._make((dataset.x_train, dataset.y_train))
        some = _gather(examples, schedule.slot(0, 0).table, picks, jax.random.key(0))
        context = problems.for_method(self.problem.context, self.settings)
        return Trial(self.method, context, self.settings, self.states, jax.device_get(some))


_gather = jax.jit(batch.gather)


def _own_claims(subject: _Subject) -> Iterator[Verdict]:
    name, contract, states = subject.name, subject.contract, subject.states
    if invariant := contract.invariant:
        text = (invariant.__doc__ or invariant.__name__).strip().splitlines()[0]
        yield Verdict("its invariant holds", bool(invariant(subject.trial)), text)
    else:
        yield Verdict("its invariant holds", None, "It declares none.")

    rivals = sorted({"finetune", contract.base} - {name})
    bases = {rival: _like(rival, subject.settings, subject.scenario) for rival in rivals}
    for rival, theirs in bases.items():
        apart = _distance(states, theirs)
        yield Verdict(f"differs from {rival}", apart > _SAME, f"Distance {apart:.2g}.")
    if subject.has_base and contract.base in bases:
        stage = 1 if contract.first_task_only else -1
        apart = _distance(_states(subject.mapped, 2), bases[contract.base], stage)
        where = [f"{key}={value:g}" for key, value in (contract.off or {}).items()]
        where += ["the first task"] if contract.first_task_only else []
        detail = f"Distance {apart:.2g}, for {' and '.join(where)}."
        yield Verdict(f"reduces to {contract.base}", apart < _SAME, detail)
    else:
        yield Verdict("reduces to a base case", None, "It declares none.")


def _common_claims(subject: _Subject) -> Iterator[Verdict]:
    method, driver, states = subject.method, subject.driver, subject.states
    (accuracy,) = subject.alone[-1].progress.test
    just_learned = accuracy.diagonal()[: None if subject.scenario == "task" else 1]
    learned = (accuracy[-1] if method.joint else just_learned).mean()
    yield Verdict("learns", bool(learned >= _LEARNED), f"Accuracy {learned:.0%} as a task ends.")

    layouts = {repr(jax.tree.map(lambda a: (a.shape, a.dtype), state)) for state in states}
    sound = len(layouts) == 1 and bool(np.isfinite(flat(states)).all())
    yield Verdict("keeps a finite state of one shape", sound, "")
    # Testing and validation have a program each.
    extra = [part for part, count in subject.traces.items() if count > 1 + (part == "predict")]
    yield Verdict("a new task compiles nothing", not extra, ", ".join(extra))

    independent = _ignores_its_batch(subject.trial, subject.scenario)
    yield Verdict("a prediction ignores the rest of its batch", independent, "")
    resumed = _resumed(driver, subject.alone[-2])
    yield Verdict("a resumed run is the same", _equal(resumed, subject.alone[-1].state), "")
    apart = _distance(_states(subject.mapped, 1), states)
    yield Verdict("a vmapped seed agrees with a lone one", apart < _SAME, f"Distance {apart:.2g}.")

    padded = driver.init()
    driver.begin_task(padded, 0)
    before = take(driver.to_host(padded), 0)
    list(driver.train(padded, 0, first=-1, seconds=0))
    yield Verdict("padding changes nothing", _equal(before, take(driver.to_host(padded), 0)), "")

    if method.moves_heads or subject.scenario != "task" or not hasattr(states[0], "heads"):
        reason = (
            "It says that they move." if method.moves_heads else "It has no head for each task."
        )
        yield Verdict("finished heads stay put", None, reason)
    else:
        heads = [(state.heads, states[-1].heads) for state in states[1:]]
        still = all(_equal(take(a, t), take(b, t)) for t, (a, b) in enumerate(heads))
        yield Verdict("finished heads stay put", still, "")


# A GPU's default rounding differs between programs, and would part two runs of a sound method.
@jax.default_matmul_precision("highest")
def check(name: str, changes: Mapping[str, object], scenario: str = "task") -> list[Verdict]:
    """Runs the suite on a method, with `changes` to its settings. It does not meta-train."""
    ENCODERS[_MODEL.encoder] = _tiny
    try:
        subject = _Subject(name, changes, scenario)
        if (stage := subject.alone[-1].progress.failed_stage[0]) >= 0:
            return [Verdict("learns", False, f"It diverged in task {stage + 1}.")]
        return [*_own_claims(subject), *_common_claims(subject)]
    finally:
        del ENCODERS[_MODEL.encoder]
