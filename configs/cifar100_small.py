"""CIFAR-100 in 10 tasks, with a small network, a short budget and no augmentation.

python experiments/main.py --config=configs/cifar100_small.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.data.num_tasks = 10
    config.model.encoder = "small_cnn"
    config.train.epochs = 10
    # The best trials of results/cifar100_small_tuning.json, where they are not the defaults.
    config.finetune.rate_factor = 0.125
    config.single.rate_factor = 2.0
    config.joint.rate_factor = 0.5
    # The winner of `python -m experiments.paper tuning`.
    config.drs_kfac.update(latent=False, step_size=5.0)
    config.kfac_summed.latent = False
    return config
