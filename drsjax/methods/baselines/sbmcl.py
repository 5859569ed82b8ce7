"""`sbmcl`: sequential Bayesian meta-continual learning (Lee et al. 2024), in its GeMCL form.

A network is meta-trained on other classes and then frozen. The stream takes no gradient: each class
keeps the count n, the mean m and the squared deviations S of its embeddings. With learned alpha and
beta, a' = alpha + n / 2 and b' = beta + S / 2, each dimension is scored by a Student-t density with
2a' degrees of freedom, centre m and squared scale (b' / a') (1 + 1 / n).
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray, Scalar

from drsjax._trees import take, zeros_stack
from drsjax.batch import Batch
from drsjax.methods import learner
from drsjax.methods.base import Context, Images, Info, Logits, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import episodes, updates
from drsjax.models import Params
from drsjax.settings import POSITIVE, setting

_FIRST_ALPHA, _FIRST_BETA = 100.0, 1000.0
_UNSEEN = -1e30


@dataclass(frozen=True)
class Settings(episodes.MetaSettings):
    embedding_size: int = setting(512, "The width of an embedding.", POSITIVE)


class Sums(NamedTuple):
    """Of 1, z and z^2, by class. Adding them is the Bayesian update."""

    size: Float[Array, " classes"]
    total: Float[Array, "classes width"]
    squares: Float[Array, "classes width"]


def sums(z: Float[Array, "batch width"], membership: Float[Array, "batch classes"]) -> Sums:
    return Sums(membership.sum(axis=0), membership.T @ z, membership.T @ z**2)


def scores(prior: Params, seen: Sums, z: Float[Array, "batch width"]) -> Logits:
    """The log density of each embedding under each class."""
    n = jnp.maximum(seen.size, 1)[:, None]
    mean = seen.total / n
    a = jnp.exp(prior["log_alpha"]) + n / 2
    b = jnp.exp(prior["log_beta"])[None] + jnp.maximum(seen.squares - n * mean**2, 0) / 2
    width = 2 * b * (1 + 1 / n)  # the degrees of freedom times the squared scale
    # A difference of two log-gammas would lose its digits at a large count.
    constant = -(jax.scipy.special.betaln(a, 0.5) + jnp.log(width) / 2).sum(axis=1)
    distance = jnp.log1p((z[:, None] - mean[None]) ** 2 / width[None]).sum(axis=2)
    return jnp.where(seen.size[None] > 0, constant[None] - (a.T + 0.5) * distance, _UNSEEN)


def build(context: Context, settings: Settings) -> Method:
    model, shared = context.model.rebuild(shared_head=False), context.model.shared_head
    optimizer, size = updates.chosen(context, settings), settings.embedding_size

    def init(key: PRNGKeyArray) -> State:
        shape = len(model.init_head()["kernel"]), size
        params = model.init(key) | {
            "embedding": jax.nn.initializers.lecun_normal()(jax.random.fold_in(key, 1), shape),
            "log_alpha": jnp.log(_FIRST_ALPHA),
            "log_beta": jnp.full(size, jnp.log(_FIRST_BETA)),
        }
        one = sums(jnp.zeros((1, size)), jnp.zeros((1, model.head_size)))
        heads = zeros_stack(one, 1 if shared else context.num_tasks)
        return State(params, heads, optimizer.init(params))

    def embed(params: Params, images: Images, key: PRNGKeyArray | None = None) -> Array:
        return model.apply(params, images, key).hidden @ params["embedding"]

    def meta_loss(params: Params, episode: Batch) -> Scalar:
        images = jax.lax.collapse(episodes.halves(settings, episode), 0, 3)
        taught, tested = embed(params, images, episode.key).reshape(2, -1, size)
        # Two groups of one class are both right. Merged, they would win by their larger n alone.
        groups = jnp.eye(settings.ways).repeat(settings.shots, axis=0)
        right = episode.labels.repeat(settings.shots)[:, None] == episode.labels[None]
        log_p = jax.nn.log_softmax(scores(params, sums(taught, groups), tested))
        return -jax.nn.logsumexp(log_p, axis=1, where=right).mean()

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        def observe(batch: Batch) -> Sums:
            membership = jax.nn.one_hot(batch.labels, model.head_size) * batch.weights[:, None]
            return sums(embed(state.params, batch.images), membership)

        head, new = 0 if shared else task.id, sum_over_task(observe)
        return state._replace(heads=jax.tree.map(lambda a, b: a.at[head].add(b), state.heads, new))

    def predict(state: State, task_id: Array | None, images: Images) -> Logits:
        seen = take(state.heads, 0 if shared else task_id)
        return scores(state.params, seen, embed(state.params, images))

    return Method(
        init,
        begin_task=lambda state, _: state,
        step=lambda state, *_: (state, Info(jnp.float32(0), jnp.float32(0), jnp.float32(jnp.nan))),
        end_task=end_task,
        predict=predict,
        block_size=1000,
        meta_step=lambda state, _, block: learner.descend(meta_loss, optimizer, state, block),
    )


def only_counts(trial: Trial) -> bool:
    """The stream changes no weight. Each task adds to the classes' counts, and lowers none."""
    weights = np.array([flat(state.params) for state in trial.states])
    added = np.diff([flat(state.heads.size) for state in trial.states], axis=0)
    return bool((weights == weights[0]).all() and added.min() >= 0 and added.any(axis=1).all())


CONTRACT = Contract(only_counts, off=None)
