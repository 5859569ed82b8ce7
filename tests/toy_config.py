"""The config of the tests' runs, apart from the shipped ones, which may change."""

from drsjax.config import default_config


def get_config():
    config = default_config()
    config.finetune.rate_factor = 0.125
    config.single.rate_factor = 2.0
    config.joint.rate_factor = 0.5
    return config
