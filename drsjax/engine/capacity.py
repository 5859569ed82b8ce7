"""Decides what the devices hold at once: how many seeds, and how much of the data."""

import math
from collections.abc import Callable
from typing import Any

import jax

from drsjax._trees import PyTree, num_bytes
from drsjax.batch import Examples
from drsjax.engine import placement
from drsjax.engine.placement import Placement
from drsjax.engine.programs import Programs
from drsjax.engine.schedule import Schedule
from drsjax.settings import RunSettings

_USABLE = 0.8  # of a device's memory; the rest is for fragmentation and libraries' workspaces


def _usable_bytes(gigabytes: float) -> float:
    """The memory to plan for on each device. A CPU reports no limit."""
    limits = [(d.memory_stats() or {}).get("bytes_limit", math.inf) for d in jax.local_devices()]
    return _USABLE * (gigabytes * 1e9 or min(limits))


def seed_bytes(programs: Programs, schedule: Schedule, train: Examples) -> tuple[int, int]:
    """The memory of one seed while it runs, as XLA plans it, and while it waits."""
    last = schedule.num_stages - 1  # An extended run's earlier tasks have no examples.
    slot, one_pass = schedule.slot(0, last), schedule.one_pass(0, last, "train")
    state = jax.eval_shape(programs.init, None, None, slot)[0]

    def working(program: Callable[..., PyTree], picks: PyTree, *donated: int) -> int:
        lowered = jax.jit(program, donate_argnums=donated).lower(train, state, slot, picks)
        plan: Any = lowered.compile().memory_analysis()
        return plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes

    most = max(
        working(programs.step, schedule.block(0, last, 0), 1),
        working(programs.end_task, one_pass, 1),
        working(programs.evaluate, one_pass),
    )
    return num_bytes(state) + most, num_bytes(state)


def plan(
    programs: Programs, schedule: Schedule, train: Examples, test: Examples, run: RunSettings
) -> tuple[Placement, bool]:
    """Where the seeds run, and whether each device holds the whole dataset."""
    num_seeds, devices = len(schedule.streams), jax.local_devices()
    max_width = run.seeds_at_once or (1 if jax.default_backend() == "cpu" else num_seeds)
    widest, free = placement.place(num_seeds, devices, max_width), _usable_bytes(run.device_gb)
    dataset = num_bytes((train, test))
    two_tasks = 2 * train.images[0].nbytes * sum(schedule.longest.values())
    if math.isinf(free):  # The device's memory is the host's, so take the smaller copy.
        return widest, schedule.joint or dataset <= two_tasks * widest.chunks.shape[1]
    whole = schedule.joint or dataset <= max(free / 2, two_tasks)
    if num_seeds <= len(devices):
        return widest, whole

    running, waiting = seed_bytes(programs, schedule, train)
    free, running = (free - dataset, running) if whole else (free, running + two_tasks)
    chosen = placement.place(num_seeds, devices, min(max(int(free // running), 1), max_width))
    others = len(chosen.chunks) - 1
    crowded = chosen.width * (running + others * waiting) > free
    return chosen._replace(parked=others > 0 and crowded), whole
