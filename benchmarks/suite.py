"""The benchmarks. Each races its contestants, and gives a table and the raw records."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import images
from benchmarks.race import Contestant, Record, race, race_afresh, ratios, spread

# The steps in a round, and the tasks in a whole run: about a second, and minutes, on two cores.
STEPS = {"mlp": 100, "paper_cnn": 150, "small_cnn": 150, "alexnet": 20, "resnet18": 10}
TASKS = {"mlp": 10, "paper_cnn": 10, "small_cnn": 10, "alexnet": 3, "resnet18": 1}
_OPTIMIZER_STEPS = {
    "adam": {"mlp": 100, "small_cnn": 150, "alexnet": 20},
    "muon": {"small_cnn": 50, "pooled_narrow": 50, "pyramid_wide": 10},
}


class Options(NamedTuple):
    """`rounds` of 0 leaves the number to each benchmark. `peers` are those that are installed."""

    encoders: Sequence[str]
    rounds: int
    data: Path | None
    scratch: Path
    peers: Sequence[str]
    on_cpu: bool


class Result(NamedTuple):
    rows: list[dict[str, str]]
    records: dict[str, Any]


def _median(record: Record, quantity: str, digits: int = 0) -> str:
    return f"{statistics.median(record[quantity]):.{digits}f}" if quantity in record else "-"


def _ratio(top: Record, bottom: Record, quantity: str) -> str:
    measured = quantity in top and quantity in bottom
    return spread(ratios(top[quantity], bottom[quantity])) if measured else "not measured"


def _both(first: Record, second: Record, quantity: str, digits: int = 0) -> str:
    return f"{_median(first, quantity, digits)} / {_median(second, quantity, digits)}"


def _made_up(options: Options, *sizes: int) -> Path:
    path = options.scratch / f"{sizes}.npz"
    arrays: Any = images.arrays(*sizes)
    np.savez(path, **arrays)
    return path


def _cifar(options: Options, num_tasks: int = 10) -> Path:
    """The classes of `num_tasks` of CIFAR-100's ten tasks."""
    if options.data is None:
        return _made_up(options, 10 * num_tasks, 500, 100)
    cut: dict[str, Any] = {}
    with np.load(options.data) as arrays:
        for split in ("train", "test"):
            kept = arrays[f"y_{split}"].ravel() < 10 * num_tasks
            cut |= {name: arrays[name][kept] for name in (f"x_{split}", f"y_{split}")}
    np.savez(options.scratch / "cifar.npz", **cut)
    return options.scratch / "cifar.npz"


def _run(method: str, path: Path, num_seeds: int, **settings: Any) -> Contestant:
    named = {key.replace("__", "."): value for key, value in settings.items()}
    return "runs.whole_run", method, path, {"seeds": tuple(range(num_seeds)), **named}


def _run_rows(records: dict[str, Record], base: str) -> list[dict[str, str]]:
    return [
        {
            "Run": name,
            "Seconds": spread(record["run_s"], 0),
            f"Time / {base}'s": _ratio(record, records.get(base, {}), "run_s"),
            "Compile, s": _median(record, "compile_s"),
            "Peak, MB": _median(record, "peak_mb"),
        }
        for name, record in records.items()
    ]


def steps(options: Options) -> Result:
    """A training step through the driver, against tuned PyTorch. Pairs are drsjax / PyTorch."""
    result = Result([], {})
    for encoder in options.encoders:
        contestants: dict[str, Contestant] = {"drsjax": ("stages.steps", encoder, STEPS[encoder])}
        if "torch" in options.peers:
            contestants["torch"] = "torch_loop.steps", encoder, STEPS[encoder]
        records = result.records[encoder] = race(contestants, options.rounds or 7)
        pair = records["drsjax"], records.get("torch", {})
        result.rows.append(
            {
                "Encoder": encoder,
                "Step, ms": _both(*pair, "step_ms", 1),
                "Ratio": _ratio(*pair, "step_ms"),
                "Start, s": _both(*pair, "start_s", 1),
                "Peak, MB": _both(*pair, "peak_mb"),
            }
        )
    return result


def optimizers(options: Options) -> Result:
    """A training step with our Adam and Muon, against Optax's. Pairs are ours / Optax's."""
    result = Result([], {})
    for optimizer, steps_by_encoder in _OPTIMIZER_STEPS.items():
        for encoder, count in steps_by_encoder.items():
            contestants: dict[str, Contestant] = {
                "ours": ("stages.steps", encoder, count, 1, optimizer),
                "optax": ("optax_peers.steps", encoder, count, optimizer),
            }
            records = race(contestants, options.rounds or 7)
            result.records[f"{optimizer} {encoder}"] = records
            result.rows.append(
                {
                    "Optimiser": optimizer,
                    "Encoder": encoder,
                    "Step, ms": _both(records["ours"], records["optax"], "step_ms", 1),
                    "Ratio": _ratio(records["ours"], records["optax"], "step_ms"),
                }
            )
    return result


def avalanche(options: Options) -> Result:
    """`cifar100_small` on 3 seeds: `drs_kfac` against Avalanche's EWC."""
    path = _cifar(options)
    contestants = {"drs_kfac": _run("drs_kfac", path, 3)}
    if "avalanche-lib" in options.peers:
        contestants["Avalanche EWC"] = "avalanche_ewc.whole_run", path, 3, 10
    records = race_afresh(contestants, options.rounds or 1)
    return Result(_run_rows(records, "drs_kfac"), records)


def overhead(options: Options) -> Result:
    """`drs_kfac` against `finetune`: one seed's whole run, with `cifar100_small`'s tasks."""
    result = Result([], {})
    for encoder in options.encoders:
        path = _cifar(options, TASKS[encoder])
        settings = {"model__encoder": encoder, "data__num_tasks": TASKS[encoder]}
        contestants = {name: _run(name, path, 1, **settings) for name in ("drs_kfac", "finetune")}
        records = result.records[encoder] = race_afresh(contestants, options.rounds or 1)
        ours, plain = records.values()
        warm = [
            {"run_s": np.subtract(r["run_s"], r["compile_s"]).tolist()} for r in records.values()
        ]
        result.rows.append(
            {
                "Encoder": encoder,
                "Tasks": str(TASKS[encoder]),
                "Seconds": _both(ours, plain, "run_s"),
                "Ratio": _ratio(ours, plain, "run_s"),
                "Compile, s": _both(ours, plain, "compile_s"),
                "Ratio without it": _ratio(warm[0], warm[1], "run_s"),
                "Peak, MB": _both(ours, plain, "peak_mb"),
            }
        )
    return result


def seeds(options: Options) -> Result:
    """`drs_kfac` on two of `cifar100_small`'s tasks: 8 seeds against one."""
    path = _cifar(options, 2)
    contestants = {str(n): _run("drs_kfac", path, n, data__num_tasks=2) for n in (1, 8)}
    records = race_afresh(contestants, options.rounds or 1)
    rows = []
    for count, record in records.items():
        each = np.array([record["run_s"], record["compile_s"]]) / int(count)
        rows.append(
            {
                "Seeds": count,
                "Seconds a seed": spread(each[0].tolist(), 1),
                "Without compiling": spread((each[0] - each[1]).tolist(), 1),
                "Peak, MB": _median(record, "peak_mb"),
            }
        )
    return Result(rows, records)


def tasks(options: Options) -> Result:
    """`drs_kfac` learning task 2 and task 100 of a stream of 100, with its Fisher."""
    contestants: dict[str, Contestant] = {str(n): ("stages.late_task", n, 100) for n in (2, 100)}
    records = race(contestants, options.rounds or 21)
    rows = [
        {
            "Task": number,
            "Seconds": spread(record["task_s"]),
            "Time / task 2's": _ratio(record, records["2"], "task_s"),
            "Peak, MB": f"{record['peak_mb'][0]:.0f}",
            "Compilations after task 1": f"{max(record['compilations']):.0f}",
        }
        for number, record in records.items()
    ]
    return Result(rows, records)


def examples(options: Options) -> Result:
    """One epoch of `drs_kfac` on ten tasks, with 50,000 and with 500,000 training images."""
    contestants, megabytes = {}, []
    for count in (500, 5000):
        path = _made_up(options, 100, count, count // 5)
        contestants[f"{100 * count:,}"] = _run("drs_kfac", path, 1, train__epochs=1)
        megabytes.append(f"{path.stat().st_size / 1e6:.0f}")
    records = race_afresh(contestants, options.rounds or 1)
    rows = zip(_run_rows(records, "50,000"), megabytes, strict=True)
    return Result([row | {"Data, MB": size} for row, size in rows], records)


def restart(options: Options) -> Result:
    """The quickstart's first and second start, from the command's launch."""
    records = race_afresh({"quickstart": ("runs.quickstarts",)}, options.rounds or 1)
    rows = [
        {
            "Start": name,
            "First task trained and evaluated, s": spread(
                records["quickstart"][f"{name}_task_s"], 1
            ),
            "Whole run, s": spread(records["quickstart"][f"{name}_run_s"], 1),
        }
        for name in ("first", "second")
    ]
    return Result(rows, records)


def gpu(options: Options) -> Result:
    """32 seeds in one `vmap`, against one seed and against PyTorch, which runs seeds in turn."""
    result, count = Result([], {}), 10 if options.on_cpu else 500
    for encoder in (name for name in ("mlp", "small_cnn") if name in options.encoders):
        contestants: dict[str, Contestant] = {
            str(n): ("stages.steps", encoder, count, n) for n in (32, 1)
        }
        if "torch" in options.peers:
            contestants["torch"] = "torch_loop.steps", encoder, count
        records = result.records[encoder] = race(contestants, options.rounds or 3)
        peer = records.get("torch", {})
        if peer and peer["on_gpu"][0] == options.on_cpu:  # It ran on another kind of device.
            peer = {}
        result.rows.append(
            {
                "Encoder": encoder,
                "Seed-step, ms": _median(records["32"], "step_ms", 3),
                "Throughput / one seed's": _ratio(records["1"], records["32"], "step_ms"),
                "Throughput / PyTorch's": _ratio(peer, records["32"], "step_ms"),
                "Start, s": _median(records["32"], "start_s", 1),
                "Device peak, MB": _median(records["32"], "device_mb"),
            }
        )
    return result


BENCHMARKS: dict[str, Callable[[Options], Result]] = {
    benchmark.__name__: benchmark
    for benchmark in (steps, optimizers, avalanche, overhead, seeds, tasks, examples, restart, gpu)
}
