"""`kl_summed`: `renyi_summed` at alpha = 1, where the divergence is KL."""

from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract
from drsjax.methods.drs import latent, renyi_summed

Settings = latent.LatentSettings


def build(context: Context, settings: Settings) -> Method:
    at_one = renyi_summed.Settings(**vars(settings), alpha=1.0)
    return renyi_summed.build(context, at_one)


CONTRACT = Contract(latent.carries_its_prior)
