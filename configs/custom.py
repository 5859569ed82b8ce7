"""Your own .npz or image folder. The data decides the tasks, the encoder and the epochs.

python experiments/main.py --config=configs/custom.py --config.data.path=FILE_OR_FOLDER

--config.data.name=tfds:NAME takes a dataset that TFDS has prepared instead.
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.methods = ("drs_kfac",)
    config.data.name = "custom"
    config.data.standardize = True
    config.data.tasks = "auto"
    config.data.num_tasks = "auto"
    config.model.encoder = "auto"
    config.train.epochs = "auto"
    config.train.batch_size = 32
    # Tasks that are fitted almost perfectly leave a Fisher only at a high temperature.
    config.drs_kfac.temperature = 8.0
    config.drs_kfac.stability = 30.0
    return config
