"""Runs batches in this process, or as submitit jobs that resume after pre-emption."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drsjax.errors import UserError, import_extra, one_line
from drsjax.methods import METHODS
from drsjax.models import ENCODERS
from drsjax.sweeps import batches
from drsjax.sweeps.batches import Batch
from drsjax.sweeps.cells import Loader

EXECUTORS = "slurm", "local"
_DEFAULTS = {"name": "drsjax", "timeout_min": 240}
_MAX_TIMEOUTS = 100  # A job that runs out of time is queued again, and goes on.

# Gives each batch with its error, or with "".
Launcher = Callable[[Sequence[Batch], Loader], Iterator[tuple[Batch, str]]]


def _attempt(batch: Batch, loader: Loader) -> str:
    try:
        batches.train(batch, loader)
    except Exception as error:  # A method may be the user's own program.
        return one_line(error)
    return ""


def _here(planned: Sequence[Batch], loader: Loader) -> Iterator[tuple[Batch, str]]:
    return ((batch, _attempt(batch, loader)) for batch in planned)


class _Job(NamedTuple):
    """A batch, with the user's own method and encoder, if any, which a new process lacks."""

    batch: Batch
    loader: Loader
    methods: dict[str, Any]
    encoders: dict[str, Any]

    def __call__(self) -> str:
        METHODS.update(self.methods)
        ENCODERS.update(self.encoders)
        return _attempt(self.batch, self.loader)

    def checkpoint(self) -> Any:
        """What submitit queues after a pre-emption or a timeout. The workdir has the state."""
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self)


def _job(batch: Batch, loader: Loader) -> _Job:
    method, encoder = batch.cells[0].method, batch.cells[0].experiment.model.encoder
    batch = batch._replace(root=batch.root.absolute())
    return _Job(batch, loader, {method: METHODS[method]}, {encoder: ENCODERS[encoder]})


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


def launcher(kind: str | None, root: Path, parameters: Mapping[str, Any]) -> Launcher:
    """Runs batches here or, for one of `EXECUTORS`, each as a job with submitit's `parameters`."""
    if kind is None:
        if parameters:
            raise UserError("--job needs an --executor")
        return _here
    if kind not in EXECUTORS:
        raise UserError(f"the executor must be one of {', '.join(EXECUTORS)}, not {kind!r}")
    executor = _executor(kind, root / "jobs", parameters)

    def launch(planned: Sequence[Batch], loader: Loader) -> Iterator[tuple[Batch, str]]:
        try:
            jobs = executor.submit_array([_job(batch, loader) for batch in planned])
        except RuntimeError as error:  # Slurm refused them.
            raise UserError(f"submitit: {error}") from error
        print(f"Submitted {len(jobs)} jobs. Their logs are in {root / 'jobs'}.", flush=True)
        try:
            yield from zip(planned, map(_outcome, jobs), strict=True)
        except KeyboardInterrupt:
            for job in jobs:
                job.cancel(check=False)
            raise

    return launch
