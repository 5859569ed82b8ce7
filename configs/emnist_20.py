"""`emnist` in 20 tasks: i.i.d. shards, or writers with --config.data.tasks=people.

python experiments/main.py --config=configs/emnist_20.py
"""

from drsjax.configs import emnist
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = emnist.get_config()
    config.data.num_tasks = 20
    return config
