"""`celeba` in 20 tasks: i.i.d. shards, or identities with --config.data.tasks=people.

python experiments/main.py --config=configs/celeba_20.py --config.data.path=FOLDER
"""

from drsjax.configs import celeba
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = celeba.get_config()
    config.data.num_tasks = 20
    return config
