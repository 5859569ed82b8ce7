"""CIFAR-10 in 5 tasks of 2 classes.

python experiments/main.py --config=configs/cifar10.py
"""

from drsjax.configs import cifar100_20
from ml_collections import ConfigDict

from drsjax.config import set_baselines


def get_config() -> ConfigDict:
    config = cifar100_20.get_config()
    config.data.name = "cifar10"
    config.data.num_tasks = 5
    config.train.epochs = 20
    set_baselines(config, sbmcl={"meta_data": "cifar100"})
    return config
