"""CASIA's handwritten characters in 100 tasks, with the small CNN of the paper's Figure 3.

python experiments/main.py --config=configs/casia.py --config.data.path=FOLDER

The paper gives no sizes for this stream, so it takes those of its ImageNet stream.
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "casia"
    config.data.num_tasks = 100
    config.data.standardize = True  # The images are nearly all white.
    config.data.train_size = 10_000
    config.data.validation_size = 1_000
    config.data.test_size = 500
    config.model.encoder = "paper_cnn"
    config.train.epochs = 10
    return config
