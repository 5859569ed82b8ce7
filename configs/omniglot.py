"""Omniglot's characters in 100 tasks: the freely available counterpart of `casia`.

python experiments/main.py --config=configs/omniglot.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "omniglot"
    config.data.num_tasks = 100
    config.data.standardize = True  # The images are nearly all white.
    config.model.encoder = "small_cnn"
    config.train.epochs = 40
    config.train.batch_size = 32
    config.train.crop = 2
    return config
