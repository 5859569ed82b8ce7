"""Split Fashion-MNIST: 5 tasks of 2 classes.

python experiments/main.py --config=configs/fashion_mnist.py
"""

from drsjax.configs import mnist
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = mnist.get_config()
    config.data.name = "fashion_mnist"
    return config
