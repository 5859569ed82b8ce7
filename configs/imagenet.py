"""ImageNet at 32x32, in 100 tasks of 10 classes, with the sizes of the paper's Table 5.

python experiments/main.py --config=configs/imagenet.py --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "imagenet"
    config.data.image_size = 32
    config.data.num_tasks = 100
    config.data.train_size = 10_000
    config.data.validation_size = 1_000
    config.data.test_size = 500
    config.model.encoder = "wide_cnn"
    config.model.dropout = 0.2
    config.train.epochs = 20
    config.train.crop = 3
    config.train.flip = True
    return config
