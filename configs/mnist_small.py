"""Split MNIST with two hidden layers of 400, the usual network for it.

python experiments/main.py --config=configs/mnist_small.py:ewc,si,drs_kfac
"""

from drsjax.configs import mnist
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = mnist.get_config()
    config.model.encoder = "mlp_2x400"
    return config
