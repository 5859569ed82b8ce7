"""CIFAR-100 in 10 tasks of 10 classes.

python experiments/main.py --config=configs/cifar100.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.data.num_tasks = 10
    config.model.encoder = "pooled_cnn"
    config.model.dropout = 0.1
    config.train.epochs = 24
    config.train.batch_size = 128
    config.train.crop = 3
    config.train.flip = True
    for name in ("drs_kfac", "kfac_summed", "finetune", "single", "joint"):
        config[name].update(optimizer="muon", schedule="linear", rate_factor=2.5, latent=False)
    for name in ("drs_kfac", "kfac_summed"):
        config[name].update(stability=30.0, temperature=5.0, damping=0.02, rank=0, examples=0)
    config.drs_kfac.step_size = 50.0
    return config
