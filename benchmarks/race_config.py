"""The whole runs of the benchmarks: `cifar100_small`'s tasks, with the latent in every method."""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.finetune.rate_factor = 0.125
    return config
