"""The ways to make a sequence of tasks from a dataset: the values of `data.tasks`."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drsjax.data import holdout, scaling, scenarios, stream
from drsjax.data.dataset import Dataset, Groups, Ids, members
from drsjax.data.stream import Purpose, Stream
from drsjax.errors import UserError
from drsjax.settings import DataSettings

_MAX_TASKS = {1: 10_000, 2: 1_000}  # by revision. Every task is tested after every other.
_SCALING_SAMPLE = 4096


class _Task(NamedTuple):
    name: str
    classes: Ids
    examples: Sequence[Ids]  # train, validation and test
    pixels: Ids | None = None


def _gathered(pools: list[list[Ids]], ids: Ids) -> list[Ids]:
    """From each pool, the examples of these classes or people."""
    return [np.concatenate([pool[i] for i in ids]) for pool in pools]


def _class_order(order: str, names: Sequence[str], shuffled: Ids) -> Ids:
    named = {
        "seed": shuffled,
        "pycil": np.random.RandomState(1993).permutation(len(names)),
        "sorted": np.arange(len(names)),
    }
    if order in named:
        return named[order]
    listed = [name.strip() for name in order.split(",")]
    surplus, missing = Counter(listed) - Counter(names), Counter(names) - Counter(listed)
    if surplus or missing:
        fault = f"has {min(surplus)!r} too often" if surplus else f"lacks {min(missing)!r}"
        raise UserError(
            f"data.class_order must be {', '.join(named)}, or name each class once, but it {fault}"
        )
    return np.array([names.index(name) for name in listed])


def _cut(order: Ids, num_tasks: int, first: int) -> list[Ids]:
    """Tasks that are as equal as can be, after a `first` of that many classes."""
    if not first:
        return np.array_split(order, num_tasks)
    if not 0 < num_tasks - 1 <= len(order) - first:
        raise UserError(
            f"data.first_task_classes is {first} of {len(order)} classes, so data.num_tasks, which "
            f"counts that task, can't be {num_tasks}"
        )
    return [order[:first], *np.array_split(order[first:], num_tasks - 1)]


class _Dealer(NamedTuple):
    """Has a method for each way. All but `classes` and `given` keep every class in every task."""

    dataset: Dataset
    settings: DataSettings
    seed: int
    first: int
    divider: holdout.Divider
    all_classes: Ids

    def random(self, purpose: Purpose, *keys: int) -> np.random.RandomState:
        return stream.random(self.seed, purpose, *keys)

    def held_out(self, examples: Ids, *keys: int) -> np.ndarray:
        """Marks the validation examples among some training examples: a share of each class."""
        if self.dataset.num_validation:
            return examples >= len(self.dataset.y_train) - self.dataset.num_validation
        classes, labels = np.unique(self.dataset.y_train[examples], return_inverse=True)
        for label, places in enumerate(members(labels, len(classes))):
            shuffled = self.random(Purpose.VALIDATION, label, *keys).permutation(examples[places])
            self.divider.divide(shuffled, self.settings.validation_fraction)
        return self.divider.is_held(examples)

    def pools(self) -> list[Ids]:
        """All the examples for training, for validation and for testing."""
        held_out = self.held_out(np.arange(len(self.dataset.y_train)))
        test = np.arange(len(self.dataset.y_test))
        return [np.flatnonzero(~held_out), np.flatnonzero(held_out), test]

    def pools_by(self, train_ids: Ids, test_ids: Ids, count: int) -> list[list[Ids]]:
        """For each pool, the examples that have each id."""
        pairs = zip(self.pools(), (train_ids, train_ids, test_ids), strict=True)
        return [[pool[places] for places in members(ids[pool], count)] for pool, ids in pairs]

    def shuffled(self, count: int, things: str) -> list[Ids]:
        """range(count), dealt into the tasks as evenly as can be."""
        if (num_tasks := self.settings.num_tasks) > count:
            raise UserError(f"data.num_tasks is {num_tasks}, but the data has {count} {things}")
        return np.array_split(self.random(Purpose.TASK_ORDER).permutation(count), num_tasks)

    def classes(self) -> list[_Task]:
        names = self.dataset.class_names
        pools = self.pools_by(self.dataset.y_train, self.dataset.y_test, len(names))
        for name, train, _, test in zip(names, *pools, strict=True):
            if not len(train):
                raise UserError(f"class {name} has no training examples")
            if not len(test):
                x, has = self.dataset.x_train[train], "no test examples"
                if (x == x[0]).all():
                    has = "only one distinct example, and needs another to test on"
                raise UserError(f"class {name} has {has}")
        dealt = self.shuffled(len(names), "classes")
        order = _class_order(self.settings.class_order, names, np.concatenate(dealt))
        dealt = _cut(order, self.settings.num_tasks, self.settings.first_task_classes)
        return [_Task("", classes, _gathered(pools, classes)) for classes in dealt]

    def given(self) -> list[_Task]:
        """Nothing about a task depends on the tasks after it. Data without task ids is one."""
        y_train, y_test = self.dataset.y_train, self.dataset.y_test
        groups = self.dataset.groups or Groups("task", ("1",), 0 * y_train, 0 * y_test)
        if self.settings.num_tasks != len(groups.names):
            raise UserError(
                f"data.num_tasks is {self.settings.num_tasks}, but the data gives "
                f"{len(groups.names)} tasks; use auto, or data.tasks=classes to deal them anew"
            )
        trains = members(groups.train, len(groups.names))
        tests = members(groups.test, len(groups.names))
        tasks = []
        for place, (name, train, test) in enumerate(zip(groups.names, trains, tests, strict=True)):
            held_out, tested = self.held_out(train, self.first + place), y_test[test]
            classes = np.unique(y_train[train[~held_out]])
            unknown = np.setdiff1d(tested, classes)
            if len(unknown) and groups.kind == "task" and self.settings.scenario == "task":
                label = self.dataset.class_names[unknown[0]]
                raise UserError(
                    f"task {name} has test examples of class {label}, but none to train on"
                )
            if self.settings.revision == 1:
                classes = np.union1d(y_train[train], tested)
            tasks.append(_Task(name, classes, [train[~held_out], train[held_out], test]))
        return tasks

    def shards(self) -> list[_Task]:
        parts = []
        for split, pool in enumerate(self.pools()):
            shuffled = self.random(Purpose.TASK_ORDER, split).permutation(pool)
            parts.append(np.array_split(shuffled, self.settings.num_tasks))
        return [_Task("", self.all_classes, examples) for examples in zip(*parts, strict=True)]

    def people(self) -> list[_Task]:
        groups, tasks = self.dataset.groups, []
        if groups is None:
            raise UserError(
                "data.tasks=people needs LEAF's writers, or identity_CelebA.txt, which this data "
                "lacks"
            )
        if groups.kind == "shard":
            raise UserError(
                "its users are LEAF's i.i.d. pseudo-users, not writers; data.tasks=people needs "
                "files made with LEAF's `-s niid`"
            )
        pools = self.pools_by(groups.train, groups.test, len(groups.names))
        sizes = np.array([list(map(len, pool)) for pool in pools]).T
        usable = np.flatnonzero(sizes[:, 0] * sizes[:, 2])
        for dealt in self.shuffled(len(usable), "people with training and test examples"):
            people, wanted = usable[dealt], self.settings.task_sizes
            short = (sizes[people].cumsum(axis=0) < wanted).any(axis=1)
            enough = short.sum() + 1 if any(wanted) else len(people)
            people = people[: self.settings.people_per_task or enough]
            name = groups.names[people[0]]
            if len(people) > 1:
                name += f" and {len(people) - 1} more"
            tasks.append(_Task(name, self.all_classes, _gathered(pools, people)))
        return tasks

    def rearranged(self, maps: Sequence[tuple[str, Ids]]) -> list[_Task]:
        if self.dataset.holds_vectors:
            raise UserError(f"data.tasks={self.settings.tasks} needs images, not feature vectors")
        pools = self.pools()
        return [_Task(name, self.all_classes, pools, pixels) for name, pixels in maps]

    def permuted(self) -> list[_Task]:
        """The first task keeps the pixels in place."""
        size = self.dataset.x_train[0, ..., 0].size
        later = range(1, self.settings.num_tasks)
        orders = [self.random(Purpose.TASK_ORDER, task).permutation(size) for task in later]
        return self.rearranged([("", order) for order in (np.arange(size), *orders)])

    def rotated(self) -> list[_Task]:
        angles = np.linspace(0, 180, self.settings.num_tasks, endpoint=False)
        height, width = self.dataset.x_train.shape[1:3]
        return self.rearranged([(f"{a:.4g} degrees", rotation(height, width, a)) for a in angles])


def rotation(height: int, width: int, degrees: float) -> Ids:
    """For each pixel of an image turned anticlockwise, the nearest source pixel, or -1."""
    middle = complex(width - 1, height - 1) / 2
    places = np.arange(width) + 1j * np.arange(height)[:, None]
    sources = np.round((places - middle) * np.exp(1j * np.radians(degrees)) + middle)
    rows, columns = sources.imag.astype(int), sources.real.astype(int)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(inside, rows * width + columns, -1).ravel()


def deal(dataset: Dataset, settings: DataSettings, seed: int, first: int = 0) -> Stream:
    """One seed's tasks, which follow `first` others. No setting may still be "auto"."""
    total, limit = first + settings.num_tasks, _MAX_TASKS[settings.revision]
    if total > limit:
        raise UserError(f"data.num_tasks is {total:,}; the limit is {limit:,}")
    is_ordered = settings.class_order != "seed" or settings.first_task_classes
    if is_ordered and settings.tasks != "classes" and not first:
        raise UserError("data.class_order and data.first_task_classes need data.tasks=classes")
    all_classes = np.arange(len(dataset.class_names))
    if settings.revision > 1:  # A class that only the test split has gets no output.
        all_classes = np.unique(dataset.y_train)
    dealer = _Dealer(dataset, settings, seed, first, holdout.Divider(dataset), all_classes)
    tasks: list[_Task] = getattr(dealer, settings.tasks)()
    splits: dict[str, list[Ids]] = {name: [] for name in stream.SPLITS}
    for split, (name, size) in enumerate(zip(stream.SPLITS, settings.task_sizes, strict=True)):
        for place, task in enumerate(tasks):
            examples = task.examples[split]
            if not len(examples) and name != "validation":
                raise UserError(f"task {task.name or place + 1} has no {name} examples")
            if size:
                random = dealer.random(Purpose.SIZE, split, first + place)
                examples = random.permutation(examples)[:size]
            splits[name].append(np.sort(examples))

    classes, pixels = [task.classes for task in tasks], None
    if tasks[0].pixels is not None:
        pixels = np.array([task.pixels for task in tasks], np.int32)
    outputs = scenarios.outputs(classes, settings)
    is_all_in_first = np.concatenate(outputs).max() < len(classes[0]) and len(tasks) > 1
    if settings.scenario == "class" and is_all_in_first:
        raise UserError(
            "no task after the first brings a new class, so this can't be class-incremental; use "
            "data.scenario=domain, or give each task's classes labels of their own"
        )
    statistics = None
    if settings.standardize or dataset.x_train.dtype != np.uint8:
        sample = dataset.x_train[stream.sample(splits["train"][0], seed, 0, _SCALING_SAMPLE)]
        statistics = scaling.of_sample(sample, settings.revision)
        statistics = scaling.completed(statistics, dataset.x_train, splits["train"])
    return Stream(
        seed,
        classes,
        **splits,
        names=[task.name or str(number) for number, task in enumerate(tasks, 1)],
        scenario=settings.scenario,
        outputs=outputs,
        pixels=pixels,
        scaling=statistics,
        head_multiple=settings.head_multiple,
    )
