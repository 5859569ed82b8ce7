"""EMNIST's 62 classes in 10 tasks, with the sizes of the paper's Table 5.

python experiments/main.py --config=configs/emnist.py

The tasks are i.i.d. shards with no shift between them, as in the protocol that the paper inherits.
--config.data.tasks=people gives each task its own writers, from LEAF's files.
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "emnist"
    config.data.tasks = "shards"
    config.data.num_tasks = 10
    config.data.train_size = 3100
    config.data.validation_size = 310
    config.data.test_size = 620
    config.model.encoder = "small_cnn"
    config.model.dropout = 0.2
    config.train.epochs = 15
    config.drs_kfac.stability = 0.5  # Tasks this alike help each other more than they interfere.
    config.drs_paper.rate_factor = 1.0
    config.finetune.rate_factor = 2.0
    return config
