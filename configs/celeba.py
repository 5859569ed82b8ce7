"""CelebA, smiling or not, in 10 tasks, with the sizes of the paper's Table 5.

python experiments/main.py --config=configs/celeba.py --config.data.path=FOLDER

The tasks are i.i.d. shards with no shift between them, as in the protocol that the paper inherits.
--config.data.tasks=people gives each task its own identities.
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "celeba"
    config.data.tasks = "shards"
    config.data.num_tasks = 10
    config.data.train_size = 400
    config.data.validation_size = 40
    config.data.test_size = 80
    config.model.encoder = "small_cnn"
    config.model.dropout = 0.2
    config.train.epochs = 30
    config.train.flip = True
    config.drs_kfac.stability = 0.5  # Tasks this alike help each other more than they interfere.
    config.drs_paper.rate_factor = 1.0
    return config
