"""Split MNIST: 5 tasks of 2 digits.

python experiments/main.py --config=configs/mnist.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config, set_baselines


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "mnist"
    config.data.num_tasks = 5
    config.model.encoder = "mlp"
    config.train.epochs = 4
    config.train.batch_size = 128
    # Tasks that are fitted almost perfectly leave a Fisher only at a high temperature.
    config.drs_kfac.temperature = 8.0
    config.drs_kfac.stability = 80.0
    config.drs_paper.rate_factor = 1.0
    config.finetune.rate_factor = 0.0625
    set_baselines(config, sbmcl={"meta_data": "omniglot", "meta_invert": True})
    return config
