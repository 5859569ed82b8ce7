"""Runs groups in this process, or as submitit jobs that resume after pre-emption."""

import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from drsjax._registry import ENCODERS, EXECUTORS, METHODS
from drsjax.errors import UserError, import_extra, one_line
from drsjax.runs.loader import Loader
from drsjax.store.folder import RunFolder
from drsjax.sweeps import groups
from drsjax.sweeps.groups import Group

_DEFAULTS = {"name": "drsjax", "timeout_min": 240}
_MAX_TIMEOUTS = 100  # A job that runs out of time is queued again, and goes on.

# Gives each group with its error, or with "".
Launcher = Callable[[Sequence[Group], Loader], Iterator[tuple[Group, str]]]


def _attempt(group: Group, loader: Loader) -> str:
    try:
        groups.train(group, loader)
    except Exception as error:  # A method may be the user's own program.
        return one_line(error)
    return ""


def _here(planned: Sequence[Group], loader: Loader) -> Iterator[tuple[Group, str]]:
    return ((group, _attempt(group, loader)) for group in planned)


class _Job(NamedTuple):
    """A group, with the user's own method and encoder, if any, which a new process lacks."""

    group: Group
    loader: Loader
    methods: dict[str, object]
    encoders: dict[str, object]

    def __call__(self) -> str:
        METHODS.update(self.methods)
        ENCODERS.update(self.encoders)
        return _attempt(self.group, self.loader)

    def checkpoint(self) -> object:
        """What submitit queues after a pre-emption or a timeout. The workdir has the state."""
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self)


def _job(group: Group, loader: Loader) -> _Job:
    method, encoder = group.cells[0].spec.method, group.cells[0].spec.model.encoder
    cells = [cell._replace(folder=RunFolder(cell.folder.path.absolute())) for cell in group.cells]
    group = Group(group.root.absolute(), cells)
    return _Job(group, loader, {method: METHODS[method]}, {encoder: ENCODERS[encoder]})


def _outcome(job: Any) -> str:
    try:
        return job.result()
    except Exception:  # It was killed, or never started.
        return f"job {job.job_id} did not finish; see {job.paths.stderr}"


def _executor(kind: str, folder: Path, parameters: Mapping[str, Any]) -> Any:
    submitit = import_extra("submitit", "slurm")
    try:
        executor = submitit.AutoExecutor(folder, kind, **{f"{kind}_max_num_timeout": _MAX_TIMEOUTS})
        executor.update_parameters(**{**_DEFAULTS, **parameters})
    except (AssertionError, NameError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"submitit: {error}") from error
    return executor


def _gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    count = jax.local_device_count() if jax.default_backend() == "gpu" else 0
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (listed.split(",") if listed else list(map(str, range(count))))[:count]


def _gpu_shares(parameters: Mapping[str, Any]) -> list[str]:
    """The GPUs of each local job that may run at one time. Without any, all jobs run at once."""
    gpus = list(map(str, parameters.get("local_visible_gpus", ()))) or _gpus()
    size = parameters.get("gpus_per_node", min(len(gpus), 1))
    if not isinstance(size, int) or not 0 <= size <= len(gpus):
        raise UserError(f"gpus_per_node is {size}, but this machine has {len(gpus)} GPUs")
    starts = range(0, len(gpus) - size + 1, size) if size else ()
    return [",".join(gpus[start : start + size]) for start in starts]


def _in_turns(
    executor: Any, work: Sequence[_Job], shares: Sequence[str], setup: Sequence[str]
) -> Iterator[Any]:
    """Submits each local job once a share of the GPUs is free, and shows it only those."""
    running: dict[str, Any] = {}

    def is_free(share: str) -> bool:
        return share not in running or running[share].done(force_check=True)

    for job in work:
        while not (free := list(filter(is_free, shares))):
            time.sleep(0.2)
        # submitit's own way takes only numbers, and a GPU may be named by its UUID.
        export = f"export CUDA_VISIBLE_DEVICES={shlex.quote(free[0])}"
        executor.update_parameters(local_setup=[export, *setup])
        running[free[0]] = executor.submit(job)
        yield running[free[0]]


def launcher(kind: str | None, root: Path, parameters: Mapping[str, Any]) -> Launcher:
    """Runs groups here or, for one of `EXECUTORS`, each as a job with submitit's `parameters`."""
    if kind is None:
        if parameters:
            raise UserError("--job needs an --executor")
        return _here
    if kind not in EXECUTORS:
        raise UserError(f"the executor must be one of {', '.join(EXECUTORS)}, not {kind!r}")
    shares = []
    if kind == "local":
        # This process shares a GPU with a job, so neither may claim most of it at the start.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        shares = _gpu_shares(parameters)
    executor = _executor(kind, root / "jobs", parameters)

    def launch(planned: Sequence[Group], loader: Loader) -> Iterator[tuple[Group, str]]:
        work, jobs = [_job(group, loader) for group in planned], []
        print(f"Submitting {len(work)} jobs. Their logs are in {root / 'jobs'}.", flush=True)
        try:
            if shares:
                for job in _in_turns(executor, work, shares, parameters.get("local_setup", ())):
                    jobs.append(job)
            else:
                jobs = executor.submit_array(work)
            yield from zip(planned, map(_outcome, jobs), strict=True)
        except RuntimeError as error:  # Slurm refused them.
            raise UserError(f"submitit: {error}") from error
        except KeyboardInterrupt:
            for job in jobs:
                job.cancel(check=False)
            raise
        finally:
            for pickled in (root / "jobs").glob("*.pkl"):  # A job's pickle holds any `arrays`.
                pickled.unlink(missing_ok=True)

    return launch
