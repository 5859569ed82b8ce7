"""drsjax's contestants that time whole runs of the command, with checkpoints and evaluation."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import race

_MAIN = Path(__file__).parents[1] / "experiments" / "main.py"
_CONFIG = Path(__file__).with_name("race_config.py")


def whole_run(method: str, path: Path, settings: dict[str, Any]) -> Iterator[race.Sample]:
    """`race_config` with other `settings`, from the imports on. Every program is compiled."""
    start = time.perf_counter()
    import jax

    from drsjax import cli

    compiling: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            compiling.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    flags = [f"--config.{key}={value}" for key, value in {"data.path": path, **settings}.items()]
    with tempfile.TemporaryDirectory() as folder:
        if cli.main(["run", f"--config={_CONFIG}:{method}", f"--workdir={folder}", *flags]):
            raise RuntimeError(f"the run of {method} failed")
        seconds = time.perf_counter() - start
        results = json.loads(Path(folder, method, "results.json").read_bytes())
    scores = [100 * acc for acc in results["acc"]]
    yield {"run_s": seconds, "compile_s": sum(compiling), "acc": statistics.mean(scores)}


def _first_task_seconds(folder: Path, environment: dict[str, str]) -> float:
    """The log's rows appear when the first task has been trained and evaluated."""
    log, start = folder / "finetune" / "steps.csv", time.perf_counter()
    command = [sys.executable, str(_MAIN), "--config=quickstart", f"--workdir={folder}"]
    with subprocess.Popen(command, env=environment) as process:
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 1):
            time.sleep(0.05)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError("the quickstart failed")
    return seconds


def quickstarts() -> Iterator[race.Sample]:
    """The quickstart twice, with the default compilation cache in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
        environment["XDG_CACHE_HOME"] = folder
        sample = {}
        for name in ("first", "second"):
            start = time.perf_counter()
            sample[f"{name}_task_s"] = _first_task_seconds(Path(folder, name), environment)
            sample[f"{name}_run_s"] = time.perf_counter() - start
    yield sample
