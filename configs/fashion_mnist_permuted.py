"""`mnist_permuted` on Fashion-MNIST.

python experiments/main.py --config=configs/fashion_mnist_permuted.py
"""

from drsjax.configs import mnist_permuted
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = mnist_permuted.get_config()
    config.data.name = "fashion_mnist"
    return config
