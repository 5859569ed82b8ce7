"""Permuted MNIST: 10 tasks, each all of MNIST under its own order of pixels, on one head.

python experiments/main.py --config=configs/mnist_permuted.py
"""

from drsjax.configs import mnist
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = mnist.get_config()
    config.data.tasks = "permuted"
    config.data.scenario = "domain"
    config.data.num_tasks = 10
    config.train.epochs = 1
    return config
