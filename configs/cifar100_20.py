"""CIFAR-100 in 20 tasks of 5 classes.

python experiments/main.py --config=configs/cifar100_20.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.data.num_tasks = 20
    config.train.epochs = 40
    config.model.encoder = "wide_cnn"
    config.model.dropout = 0.2
    config.train.crop = 3
    config.train.flip = True
    return config
