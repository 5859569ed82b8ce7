"""`cifar100` with heads that also see the inner layers, so that a softer penalty is enough.

python experiments/main.py --config=configs/cifar100_pyramid.py
"""

from drsjax.configs import cifar100
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = cifar100.get_config()
    config.model.encoder = "pyramid_wide"
    for name in ("drs_kfac", "kfac_summed"):
        config[name].update(decay_to="anchor", stability=2.0, distillation=0.25)
    return config
