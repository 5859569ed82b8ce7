"""`drs_paper`: Algorithm 1 of "Finding Structure in Continual Learning".

g is the weighted Rényi divergence from the aggregate latent posterior to the previous task's.
docs/method.md lists the points that the paper leaves open, and the setting for each.
"""

from dataclasses import dataclass

import jax
import optax
from jaxtyping import Scalar, ScalarLike

from drsjax import divergence, prox, splitting
from drsjax._trees import take
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Task
from drsjax.methods.contract import Contract
from drsjax.methods.drs import latent
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.methods.penalty import SplitSettings
from drsjax.models import Model, Params
from drsjax.settings import POSITIVE, inherited, one_of, setting


@dataclass(frozen=True)
class Settings(latent.LatentSettings):
    rate_factor: float = base.rate_factor(0.25, search=8)
    schedule: str = inherited(latent.LatentSettings, "schedule", "constant")
    alpha: float = setting(2.0, "The order of the divergence.", POSITIVE, traced=True)
    step_size: float = inherited(SplitSettings, "step_size", 0.5)
    relaxation: float = inherited(SplitSettings, "relaxation", 0.7)
    inner_steps: int = inherited(SplitSettings, "inner_steps", 65)
    warm_start: bool = setting(False, "Start prox_f from the previous x, not from u.")
    reflect_decoder: bool = setting(False, "Reflect the decoder and head as textbook DRS does.")
    prox_g: str = setting(
        "gradient",
        "The exact prox through the latent's biases, or gradient steps on the encoder.",
        one_of("exact", "gradient"),
    )
    prox_g_steps: int = setting(5, "Those steps, which count towards the budget.", POSITIVE)
    prox_g_rate: float = setting(
        0.02, "Their rate; gradients are clipped to norm 1.", POSITIVE, traced=True
    )


def exact_prox(
    model: Model,
    settings: Settings,
    prior: latent.Gaussian,
    batches: Batch,
    v: Params,
    step_size: ScalarLike,
) -> Params:
    """The encoder whose aggregate on `batches` is the exact prox of `v`'s, by moving two biases.

    The product aggregate moves with the biases exactly. The moment-matched one's variance does not.
    """
    outputs = jax.lax.map(lambda images: model.apply(v, images, None), batches.images)
    output = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), outputs)
    before = latent.aggregate(settings.aggregate, output, batches.weights.ravel())
    _, prior_log_std = prior
    weight = settings.stability * divergence.variance_weights(prior_log_std)
    after = prox.renyi_gaussian(before, step_size, prior=prior, alpha=settings.alpha, weight=weight)
    encoder = dict(v["encoder"])
    for name, old, new in zip(("mean", "log_std"), before, after, strict=True):
        encoder[name] = {**encoder[name], "bias": encoder[name]["bias"] + (new - old)}
    return encoder


def gradient_prox(
    model: Model,
    settings: Settings,
    prior: latent.Gaussian,
    batches: Batch,
    v: Params,
    step_size: ScalarLike,
) -> Params:
    """The encoder after a scan of gradient steps on the paper's equation 3."""

    def g(encoder: Params, batch: Batch) -> Scalar:
        output = model.apply({**v, "encoder": encoder}, batch.images, None)
        posterior = latent.aggregate(settings.aggregate, output, batch.weights)
        return latent.penalty(posterior, prior, settings.stability, settings.alpha)

    descent = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(settings.prox_g_rate))
    optimizer = base.unless_padding(descent)
    return prox.inexact(v["encoder"], step_size, loss_fn=g, optimizer=optimizer, batches=batches).x


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)
    exact, num_inner = settings.prox_g == "exact", settings.inner_steps

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        f_batches = take(block, slice(-num_inner, None))
        g_batches = block if exact else take(block, slice(-num_inner))
        fit = prox.inexact(
            state.u,
            settings.step_size * latent.loss_scale(settings, task),  # prox of N f = prox at N gamma
            loss_fn=base.task_loss(model),
            optimizer=optimizer,
            batches=f_batches,
            start=state.params if settings.warm_start else state.u,
            optimizer_state=state.optimizer_state,
        )

        def prox_g(v: Params, step_size: ScalarLike) -> Params:
            align = exact_prox if exact else gradient_prox
            encoder = align(model, settings, state.memory, g_batches, v, step_size)
            return {**(v if settings.reflect_decoder else fit.x), "encoder": encoder}

        new = splitting.advance(
            fit.x, state.u, prox_g, step_size=settings.step_size, relaxation=settings.relaxation
        )
        state = state._replace(params=new.x, u=new.u, optimizer_state=fit.optimizer_state)
        return state, base.summarise(fit, f_batches, new.residual)

    plain = learner.with_u(latent.plain(context, settings, optimizer))
    return plain._replace(step=step, block_size=num_inner + (0 if exact else settings.prox_g_steps))


CONTRACT = Contract(
    latent.carries_its_prior, off=None, settings={"inner_steps": 20, "rate_factor": 3.0}
)
