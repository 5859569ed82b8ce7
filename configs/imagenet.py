"""ImageNet at 32x32, in 100 tasks of 10 classes, with the sizes of the paper's Table 5.

python experiments/main.py --config=configs/imagenet.py --config.data.path=FOLDER
"""

from drsjax.configs import tinyimagenet
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = tinyimagenet.get_config()
    config.data.name = "imagenet"
    config.data.num_tasks = 100
    config.data.train_size = 10_000
    config.data.validation_size = 1_000
    config.data.test_size = 500
    return config
