"""Split MNIST: 5 tasks of 2 digits.

python experiments/main.py --config=configs/mnist.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "mnist"
    config.data.num_tasks = 5
    config.model.encoder = "mlp"
    config.train.epochs = 4
    config.train.batch_size = 128
    return config
