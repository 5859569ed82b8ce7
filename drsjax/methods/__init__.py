"""The learners. Each module has a `Settings` class and `build(context, settings) -> Method`."""

from types import ModuleType

from drsjax.methods import (
    drs_kfac,
    drs_paper,
    finetune,
    joint,
    kfac_summed,
    kl_summed,
    renyi_summed,
    single,
)

METHODS: dict[str, ModuleType] = {
    "drs_kfac": drs_kfac,
    "drs_paper": drs_paper,
    "finetune": finetune,
    "single": single,
    "joint": joint,
    "kl_summed": kl_summed,
    "renyi_summed": renyi_summed,
    "kfac_summed": kfac_summed,
}
