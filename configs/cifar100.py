"""CIFAR-100 in 10 tasks of 10 classes.

python experiments/main.py --config=configs/cifar100.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.data.num_tasks = 10
    config.model.encoder = "pooled_wide"
    config.model.dropout = 0.1
    config.train.epochs = 24
    config.train.batch_size = 128
    config.train.crop = 3
    config.train.flip = True
    for name in ("drs_kfac", "kfac_summed", "finetune", "single", "joint"):
        config[name].update(optimizer="muon", schedule="linear", rate_factor=2.5, latent=False)
    for name in ("drs_kfac", "kfac_summed"):
        config[name].update(stability=8.0, distillation=1.0, temperature=5.0)
        config[name].update(damping=0.02, rank=0, examples=0)
    config.drs_kfac.step_size = 50.0
    config.finetune.rate_factor = 0.5
    # These depart from the text of Algorithm 1, and validate far better than it.
    config.drs_paper.update(warm_start=True, reflect_decoder=True, schedule="cosine")
    config.drs_paper.update(inner_steps=30, rate_factor=0.6)
    return config
