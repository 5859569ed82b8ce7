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
from drsjax.settings import DataSettings


def outputs(classes: list[Ids], settings: DataSettings) -> list[Ids]:
    """For each task, the output of each of its classes."""
    if settings.scenario == "class" and settings.tasks in ("permuted", "rotated"):
        return [labels + task * len(labels) for task, labels in enumerate(classes)]
    in_order = np.concatenate(classes).tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(in_order))}
    recurring = len(numbers) < len(in_order)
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


def right_outputs(stream: Stream, task: int, labels: Ids) -> Ids:
    """The output that is right for each of a task's examples, or -1."""
    output_of = shared_outputs(stream)
    output_of[stream.classes[task]] = stream.outputs[task]
    return output_of.take(labels, mode="clip")


def components(stream: Stream) -> tuple[list[Ids], Ids]:
    """A read-out's Gaussians: by task, that of each class, and then the output of each Gaussian.

    In a domain-incremental stream a class has one for each task that it is in.
    """
    outputs = np.concatenate(stream.outputs)
    if stream.scenario == "class":
        return stream.outputs, np.arange(outputs.max() + 1)
    ends = np.cumsum([len(classes) for classes in stream.classes])
    return np.split(np.arange(len(outputs)), ends[:-1]), outputs


def chance_by_task(stream: Stream, labels: Ids, examples: list[Ids]) -> np.ndarray:
    """Each task's accuracy under the best answer that ignores the input; NaN without `examples`.

    That is the commonest class of each task or, without task ids, the one output that is best over
    all tasks. No random guess does better, and on balanced classes it is 1 / their number.
    """
    size = head_size(stream)
    shares = np.full((len(examples), size), np.nan)
    for task, indices in enumerate(examples):
        if len(indices):
            right = right_outputs(stream, task, labels[indices])
            shares[task] = np.bincount(right[right >= 0], minlength=size) / len(indices)
    if stream.scenario == "task":
        return shares.max(axis=1)
    return shares[:, np.nansum(shares, axis=0).argmax()]
