"""`cifar100` in 20 tasks of 5 classes.

python experiments/main.py --config=configs/cifar100_20.py
"""

from drsjax.configs import cifar100
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = cifar100.get_config()
    config.data.num_tasks = 20
    return config
