"""From sources to arrays (`load`), and from arrays to each seed's tasks (`deal`)."""

from drsjax.data.dataset import Dataset
from drsjax.data.sources.loading import describe, from_arrays, load
from drsjax.data.stream import Stream
from drsjax.data.tasks import deal

__all__ = ["Dataset", "Stream", "deal", "describe", "from_arrays", "load"]
