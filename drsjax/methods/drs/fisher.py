"""Our stability term: g = stability alpha dᵀ F d / 2, where d is the change since the last task.

To second order this is the Rényi divergence between the new and the old model on the earlier
tasks' inputs, with F their Fisher information.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray, Scalar, ScalarLike

from drsjax import curvature, divergence, kronecker
from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.curvature import Fisher, Memory
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Loss, Optimizer, SumOverTask, Task, Updated
from drsjax.methods.contract import Trial, flat
from drsjax.methods.drs import latent
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads, distillation, updates
from drsjax.methods.penalty import Penalty
from drsjax.models import SHARED_HEAD, Model, Output, Params, head_logits
from drsjax.settings import NON_NEGATIVE, POSITIVE, one_of, setting


@dataclass(frozen=True)
class FisherSettings(base.MethodSettings):
    rate_factor: float = base.rate_factor(1.0)
    mask_old_classes: bool = setting(True, base.MASK_OLD_CLASSES)
    stability: float = base.stability(5.0, "lambda, the weight of g.")
    alpha: float = setting(
        2.0, "The order of the divergence; it only rescales lambda.", POSITIVE, traced=True
    )
    fisher: str = setting(
        "output",
        "The Fisher of the predictions, or of the paper's weighted latent divergence.",
        one_of("output", "latent"),
    )
    temperature: float = setting(
        2.0, "Divides the logits in the output Fisher and in distillation.", POSITIVE, traced=True
    )
    damping: float = setting(
        0.1, "Added to each G, as a share of its mean eigenvalue.", NON_NEGATIVE, traced=True
    )
    distillation: float = setting(
        0.0,
        "The weight in f of the earlier heads' change on the new images. 0 saves a forward pass.",
        NON_NEGATIVE,
    )
    decay_to: str = setting(
        "zero", "Where Muon's weight decay leads after the first task.", one_of("zero", "anchor")
    )
    free_head: bool = setting(
        False, "Leave a shared head out of g, and train only the outputs that compete in a task."
    )
    rank: int = setting(64, "Eigenvectors kept per factor; 0 keeps all.", NON_NEGATIVE)
    examples: int = setting(1024, "Examples of a task in its Fisher; 0 takes all.", NON_NEGATIVE)
    positions: int = setting(4, "Patches of an example in each A; 0 takes all.", NON_NEGATIVE)


def penalty(model: Model, settings: FisherSettings) -> Penalty:
    """g, from which both `drs_kfac` and `kfac_summed` are made."""
    weight = settings.stability * settings.alpha

    def prox(memory: Memory, _: Task, v: Params, step_size: ScalarLike) -> Params:
        return curvature.fisher_prox(
            learner.shared(v), step_size, fisher=memory.merged, weight=weight, center=memory.anchor
        )

    return Penalty(
        init=partial(empty, model, settings),
        remember=partial(remember, model, settings),
        prox=prox,
        value=lambda memory, _, params: weight * quadratic(memory, params),
        pass_size=settings.examples,
        widen=partial(merged, settings),
        for_value=densify,
    )


def output_score(
    head: Params,
    class_mask: Bool[Array, " classes"],
    temperature: float,
    output: Output,
    key: PRNGKeyArray,
) -> Scalar:
    """The log-probability of a label drawn from the model at `temperature`."""
    logits = base.mask_logits(head_logits(head, output.hidden)[0] / temperature, class_mask)
    label = jax.random.categorical(key, logits)
    return jnp.vdot(jax.nn.one_hot(label, len(logits)), jax.nn.log_softmax(logits))


def latent_score(weights: Float[Array, " latent"], output: Output, key: PRNGKeyArray) -> Scalar:
    """A score whose Fisher is sum_i w_i (d mean_i^2 / var_i + 2 d log_std_i^2)."""
    mean, log_std = output.mean[0], output.log_std[0]
    noise = jax.random.rademacher(key, (2, len(mean)), mean.dtype)
    scaled_mean = mean * jax.lax.stop_gradient(jnp.exp(-log_std))
    return jnp.vdot(jnp.sqrt(weights), noise[0] * scaled_mean + noise[1] * 2**0.5 * log_std)


def _factorised(settings: FisherSettings, total: Fisher, damping: PyTree) -> Fisher:
    held = [name for name in total.layers if not (settings.free_head and name == SHARED_HEAD)]
    by_layer = jax.tree.broadcast(damping, dict.fromkeys(total.layers, 0))
    total = total._replace(layers={name: total.layers[name] for name in held})
    return curvature.merge(total, settings.rank or None, {name: by_layer[name] for name in held})


def empty(model: Model, settings: FisherSettings, params: Params) -> Memory:
    """The memory before any task: g = 0."""
    anchor = learner.shared(params)

    def shapes() -> tuple[Fisher, Fisher]:
        images, key = jnp.zeros((1, *model.image_shape)), jax.random.key(0)
        total = curvature.batch_sums(
            model.probe, lambda output, _: output.hidden.sum(), anchor, images, jnp.ones(1), key
        )
        return total, _factorised(settings, total, 0.0)

    return Memory(anchor, *optax.tree.zeros_like(jax.eval_shape(shapes)))


def remember(
    model: Model, settings: FisherSettings, state: State, task: Task, sum_over_task: SumOverTask
) -> Memory:
    """Adds the finished task's Fisher, from one pass over its examples, and moves the anchor."""
    anchor, head = learner.shared(state.params), state.params["head"]
    if settings.fisher == "latent":
        _, log_std = latent.task_aggregate("product", model, state.params, task, sum_over_task)
        latent_weights = divergence.variance_weights(log_std)

    def sums(batch: Batch) -> Fisher:
        def score(output: Output, key: PRNGKeyArray) -> Scalar:
            if settings.fisher == "latent":
                return latent_score(latent_weights, output, key)
            return output_score(head, batch.class_mask[0], settings.temperature, output, key)

        weights = batch.weights / task.size
        return curvature.batch_sums(
            model.probe, score, anchor, batch.images, weights, batch.key, settings.positions
        )

    total = curvature.add_task(state.memory.total, sum_over_task(sums))
    return merged(settings, state.memory._replace(anchor=anchor, total=total))


def _outputs_in_use(memory: Memory) -> Bool[Array, " classes"]:
    """Marks the outputs of a shared head that the tasks so far have had."""
    _, g = memory.total.layers[SHARED_HEAD]
    return jnp.diag(g) > 0


def task_loss(model: Model, settings: FisherSettings, state: State) -> Loss:
    """f. Distillation stores nothing more: its teacher is the anchor with the finished heads."""
    if not settings.distillation:
        return base.task_loss(model)
    heads, anchor = state.heads, state.memory.anchor
    # A head's weights stay at zero until a task trains them.
    learned = heads["kernel"].any(axis=1) if heads else _outputs_in_use(state.memory)[None]

    def loss(params: Params, batch: Batch) -> Scalar:
        # One key gives both the same dropout, so that the term vanishes at the anchor.
        old = model.apply(anchor, batch.images, batch.key).hidden
        new = model.apply(params, batch.images, batch.key).hidden
        before, after = all_heads.logits(heads, old), all_heads.logits(heads, new)
        change = distillation.divergence(before, after, learned, settings.temperature)
        fit = base.cross_entropy(head_logits(params["head"], new), batch)
        return fit + settings.distillation * change

    return loss


def _competing_outputs(update: Params, batch: Batch, **_: object) -> Params:
    """Keeps a shared head's other outputs as they are."""
    competing, decoder = batch.class_mask[0], update["decoder"]
    output = jax.tree.map(lambda u: u * jnp.broadcast_to(competing, u.shape), decoder["output"])
    return update | {"decoder": decoder | {"output": output}}


def optimizer(context: Context, settings: FisherSettings) -> Optimizer:
    """The chosen optimiser, with its decay as `decay_to` says.

    Decay to zero wears the earlier tasks' weights away wherever g is soft.
    """
    chosen = updates.chosen(context, settings)
    if settings.free_head and context.model.shared_head:
        chosen = updates.then(chosen, _competing_outputs)
    if settings.decay_to == "zero":
        return chosen

    def update(grads: Params, state: PyTree, params: PyTree = None, **extra: Any) -> Updated:
        change = optax.tree.sub(learner.shared(params), extra["memory"].anchor)
        decayed = optax.tree.where(extra["task"].id > 0, change, learner.shared(params))
        return chosen.update(grads, state, params | decayed, **extra)

    return Optimizer(chosen.init, update)


def merged(settings: FisherSettings, memory: Memory) -> Memory:
    """Merges the running sums anew.

    A shared head's damping follows its outputs in use, so that no later task's classes affect it.
    """
    damping: dict[str, ScalarLike] = dict.fromkeys(memory.total.layers, settings.damping)
    if SHARED_HEAD in damping:
        used = _outputs_in_use(memory)
        damping[SHARED_HEAD] = settings.damping * len(used) / jnp.maximum(used.sum(), 1)
    return memory._replace(merged=_factorised(settings, memory.total, damping))


def densify(memory: Memory) -> Memory:
    """Plain matrices halve the products that every update pays for. A wide A stays a factor."""
    layers = {
        name: (a if curvature.is_wide(len(a.vectors)) else kronecker.dense(a), kronecker.dense(g))
        for name, (a, g) in memory.merged.layers.items()
    }
    return memory._replace(merged=memory.merged._replace(layers=layers))


@jax.default_matmul_precision("highest")
def _pushed(a: Array | kronecker.Factor, change: Array, g: Array) -> Array:
    """A D G"""
    if not isinstance(a, kronecker.Factor):
        return a @ change @ g
    along = (a.values - a.floor)[:, None] * (a.vectors.T @ change)
    return (a.vectors @ along + a.floor * change) @ g


def quadratic(memory: Memory, params: Params) -> Scalar:
    """dᵀ F d / 2 for a memory from `densify`. Its gradient reuses the product F d."""
    layers, diagonal = memory.merged.layers, memory.merged.others
    change = optax.tree.sub(learner.shared(params), memory.anchor)
    matrices, others = curvature.split(change, layers)
    others = {name: others[name] for name in diagonal}
    pushed = {name: _pushed(a, matrices[name], g) for name, (a, g) in layers.items()}
    gradient = jax.lax.stop_gradient((pushed, optax.tree.mul(diagonal, others)))
    twice = optax.tree.vdot((matrices, others), gradient)
    return twice - jax.lax.stop_gradient(twice) / 2


def is_anchored(trial: Trial) -> bool:
    """Each task leaves the anchor at its weights, and adds to the curvature."""
    totals = (state.memory.total.layers.values() for state in trial.states)
    traces = [float(sum(curvature.trace(a) for a, _ in layers)) for layers in totals]
    gaps = [flat(s.memory.anchor) - flat(learner.shared(s.params)) for s in trial.states[1:]]
    return not np.any(gaps) and bool((np.diff(traces) > 0).all())
