"""Tiny-ImageNet in 20 tasks of 10 classes, at 32x32. --config.data.image_size=64 keeps its size.

python experiments/main.py --config=configs/tinyimagenet.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "tiny_imagenet"
    config.data.image_size = 32
    config.data.num_tasks = 20
    config.train.epochs = 20
    config.model.encoder = "wide_cnn"
    config.model.dropout = 0.2
    config.train.crop = 3
    config.train.flip = True
    return config
