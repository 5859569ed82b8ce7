"""Tiny-ImageNet at 32x32 by class, with no task id: 10 tasks of 20 classes, from scratch.

python experiments/main.py --config=configs/tinyimagenet_class.py
"""

from drsjax.configs import cifar100_class
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = cifar100_class.get_config()
    config.data.update(name="tiny_imagenet", image_size=32)
    config.train.epochs = 12  # With twice the data, this keeps a seed to the same time.
    return config
