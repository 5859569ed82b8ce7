"""Rotated MNIST: 10 tasks, each all of MNIST turned 18 degrees further, on one head.

python experiments/main.py --config=configs/mnist_rotated.py
"""

from drsjax.configs import mnist_permuted
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = mnist_permuted.get_config()
    config.data.tasks = "rotated"
    return config
