"""`mnist_rotated` on Fashion-MNIST.

python experiments/main.py --config=configs/fashion_mnist_rotated.py
"""

from drsjax.configs import mnist_rotated
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = mnist_rotated.get_config()
    config.data.name = "fashion_mnist"
    return config
