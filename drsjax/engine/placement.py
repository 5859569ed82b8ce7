"""Deals the seeds to devices and into chunks, and maps one seed's program over a chunk."""

import platform
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int

from drsjax._trees import PyTree


class Placement(NamedTuple):
    """Where the seeds run.

    Attributes:
        devices: Each takes an equal share of every chunk, in one `vmap`.
        chunks: The seeds that run together, by position, one chunk to a row. Copies of the last
            seed fill the last row.
        parked: Whether a chunk's state waits in host memory between its turns.
    """

    devices: Sequence[jax.Device]
    chunks: Int[np.ndarray, "chunks seeds"]
    parked: bool = False

    @property
    def width(self) -> int:
        return self.chunks.shape[1] // len(self.devices)

    def sharding(self, by_seed: bool = True) -> NamedSharding:
        """Splits the first axis over the devices, or else copies the array to each."""
        mesh = Mesh(np.array(self.devices), ("seeds",))
        return NamedSharding(mesh, PartitionSpec("seeds") if by_seed else PartitionSpec())

    def put(self, state: PyTree) -> PyTree:
        """Copies a chunk's state from the host, so that a program may overwrite it."""
        return jax.device_put(state, self.sharding(), may_alias=False)


def device_name() -> str:
    device = jax.devices()[0]
    return f"cpu ({platform.machine()})" if device.platform == "cpu" else device.device_kind


def place(num_seeds: int, devices: Sequence[jax.Device], max_width: int) -> Placement:
    """The fewest chunks of at most `max_width` seeds a device, then the fewest filler seeds."""
    num_chunks = -(-num_seeds // (len(devices) * max_width))
    width = -(-num_seeds // (len(devices) * num_chunks))
    num_devices = -(-num_seeds // (width * num_chunks))
    members = np.minimum(np.arange(num_chunks * num_devices * width), num_seeds - 1)
    return Placement(devices[:num_devices], members.reshape(num_chunks, -1))


def over_seeds(
    program: Callable[..., PyTree], placement: Placement, shared_examples: bool, **options: Any
) -> Callable[..., PyTree]:
    """Compiles `program(examples, *others)` for a chunk. No device talks to another."""

    def on_device(examples: PyTree, others: PyTree) -> PyTree:
        def one_seed(private: PyTree, others: PyTree) -> PyTree:
            return program(examples if shared_examples else private, *others)

        per_seed = None if shared_examples else examples, others
        if placement.width > 1:
            return jax.vmap(one_seed)(*per_seed)
        # A vmap of one would still turn every matrix product into a slower, batched one.
        result = one_seed(*jax.tree.map(lambda leaf: leaf[0], per_seed))
        return jax.tree.map(lambda leaf: leaf[None], result)

    by_seed = placement.sharding()
    specs = placement.sharding(not shared_examples).spec, by_seed.spec
    sharded = jax.shard_map(
        on_device, mesh=by_seed.mesh, in_specs=specs, out_specs=by_seed.spec, check_vma=False
    )

    def chunk_program(examples: PyTree, state: PyTree, *others: PyTree) -> PyTree:
        return sharded(examples, (state, *others))

    chunk_program.__name__ = program.__name__  # for profiles and the compilation cache
    return jax.jit(chunk_program, out_shardings=by_seed, **options)
