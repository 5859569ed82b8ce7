"""Tiny-ImageNet in 20 tasks of 10 classes, at 32x32. --config.data.image_size=64 keeps its size.

python experiments/main.py --config=configs/tinyimagenet.py
"""

from drsjax.configs import cifar100
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = cifar100.get_config()
    config.data.name = "tiny_imagenet"
    config.data.image_size = 32
    config.data.num_tasks = 20
    config.model.encoder = "pooled_cnn"  # With twice the data, this keeps a seed to the same time.
    return config
