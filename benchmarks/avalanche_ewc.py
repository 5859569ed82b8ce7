"""`cifar100_small` with Avalanche's EWC, given every advantage that its options allow.

It has the online penalty, whose cost does not grow with the tasks, the tuned loop's layout and
optimiser, float tensors in memory, no task-aware loader, no logger and no checkpoints.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import race

TASKS, BATCH_SIZE = 10, 64


def _one_seed(arrays: Any, seed: int, epochs: int) -> None:
    import torch
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import AvalancheDataset
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.training import EWC
    from avalanche.training.plugins import EvaluationPlugin

    from benchmarks import torch_loop, torch_model

    torch_loop.tune()
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    tasks, labels = np.divmod(rng.permutation(100), 100 // TASKS)

    def experiences(split: str, keep: Any = True) -> list[Any]:
        images, classes = arrays[f"x_{split}"], arrays[f"y_{split}"].ravel()
        datasets = []
        for task in range(TASKS):
            chosen = (tasks[classes] == task) & keep
            x = (torch.from_numpy(images[chosen]).float() - 127.5) / 64
            y = torch.from_numpy(labels[classes[chosen]])
            datasets.append(AvalancheDataset([torch.utils.data.TensorDataset(x, y)]))
        return datasets

    held_out = rng.permutation(len(arrays["y_train"])) < len(arrays["y_train"]) // 10
    benchmark = benchmark_from_datasets(
        train=experiences("train", ~held_out),
        validation=experiences("train", held_out),
        test=experiences("test"),
    )
    model = torch_model.MultiHead("small_cnn", TASKS, 100 // TASKS)
    model.to(torch_loop.DEVICE, memory_format=torch.channels_last)
    strategy = EWC(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 1e-3, fused=True),
        criterion=torch.nn.CrossEntropyLoss(),
        ewc_lambda=100.0,
        mode="online",
        decay_factor=1.0,
        train_mb_size=BATCH_SIZE,
        train_epochs=epochs,
        eval_mb_size=128,
        device=torch_loop.DEVICE,
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
    )
    for task, experience in enumerate(benchmark.train_stream):
        model.task = task
        strategy.train(experience)
        for seen in range(task + 1):
            model.task = seen
            strategy.eval([benchmark.test_stream[seen], benchmark.validation_stream[seen]])


def whole_run(path: Path, num_seeds: int, epochs: int) -> Iterator[race.Sample]:
    """Like drsjax's, its time includes the imports and reading the data."""
    start = time.perf_counter()
    arrays = dict(np.load(path))
    for seed in range(num_seeds):
        _one_seed(arrays, seed, epochs)
    yield {"run_s": time.perf_counter() - start}
