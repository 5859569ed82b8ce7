"""Which of the network's outputs stands for each class, and which outputs compete.

task:   Each task has its own head, and is known at test time.
domain: All tasks share one head. A class takes its place within its task, or, if any class recurs,
        keeps one output throughout.
class:  All tasks share one head, with an output for each class. It is a choice among all seen.
"""

import numpy as np
from jaxtyping import Bool

from drsjax.data.dataset import Ids
from drsjax.data.stream import Stream
from drsjax.errors import UserError
from drsjax.settings import DataSettings


def outputs(classes: list[Ids], settings: DataSettings) -> list[Ids]:
    """For each task, the output of each of its classes."""
    if settings.scenario == "class" and settings.tasks in ("permuted", "rotated"):
        return [labels + task * len(labels) for task, labels in enumerate(classes)]
    in_order = np.concatenate(classes).tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(in_order))}
    recurring = len(numbers) < len(in_order)
    if settings.scenario == "class" and recurring and len(numbers) == len(classes[0]):
        raise UserError(
            "no task after the first brings a new class, so this can't be class-incremental; use "
            "data.scenario=domain, or give each task's classes labels of their own"
        )
    if settings.scenario == "task" or (settings.scenario == "domain" and not recurring):
        return [np.arange(len(labels)) for labels in classes]
    return [np.array([numbers[label] for label in labels.tolist()]) for labels in classes]


def head_size(stream: Stream) -> int:
    last = int(np.concatenate(stream.outputs).max())
    return (last // stream.head_multiple + 1) * stream.head_multiple


def used(stream: Stream) -> Bool[np.ndarray, "tasks outputs"]:
    """Each task's own outputs."""
    head = np.arange(head_size(stream))
    return np.array([np.isin(head, task_outputs) for task_outputs in stream.outputs])


def competing(stream: Stream) -> Bool[np.ndarray, "tasks outputs"]:
    """Each task's outputs, with those of all earlier tasks if the head is shared."""
    return used(stream) if stream.scenario == "task" else np.logical_or.accumulate(used(stream))


def shared_outputs(stream: Stream) -> Ids:
    """By class, its output of a shared head, or -1. One more -1 stands for all higher classes."""
    classes = np.concatenate(stream.classes)
    by_class = np.full(classes.max() + 2, -1, np.int32)
    if stream.scenario != "task":
        by_class[classes] = np.concatenate(stream.outputs)
    return by_class


def chance_by_task(stream: Stream, labels: Ids, examples: list[Ids]) -> np.ndarray:
    """Each task's accuracy under the best answer that ignores the input; NaN without `examples`.

    That is the commonest class of each task or, without task ids, the one output that is best over
    all tasks. No random guess does better, and on balanced classes it is 1 / their number.
    """
    by_class, size = shared_outputs(stream), head_size(stream)
    shares = np.full((len(examples), size), np.nan)
    for task, indices in enumerate(examples):
        if len(indices):
            output_of = by_class.copy()
            output_of[stream.classes[task]] = stream.outputs[task]
            right = output_of.take(labels[indices], mode="clip")
            shares[task] = np.bincount(right[right >= 0], minlength=size) / len(indices)
    if stream.scenario == "task":
        return shares.max(axis=1)
    return shares[:, np.nansum(shares, axis=0).argmax()]
