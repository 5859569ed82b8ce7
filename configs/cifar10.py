"""CIFAR-10 in 5 tasks of 2 classes.

python experiments/main.py --config=configs/cifar10.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar10"
    config.data.num_tasks = 5
    config.model.encoder = "wide_cnn"
    config.model.dropout = 0.2
    config.train.epochs = 20
    config.train.crop = 3
    config.train.flip = True
    config.sbmcl.meta_data = "cifar100"
    return config
