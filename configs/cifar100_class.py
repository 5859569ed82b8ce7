"""CIFAR-100 by class, with no task id: 10 tasks of 10 classes in PyCIL's order, from scratch.

python experiments/main.py --config=configs/cifar100_class.py
"""

from drsjax.configs import cifar100_pyramid
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = cifar100_pyramid.get_config()
    config.methods = ("drs_kfac",)
    config.data.update(scenario="class", class_order="pycil")
    config.train.update(distortion=0.5, rotations=True)
    for name in ("drs_kfac", "kfac_summed"):
        config[name].free_head = True
    for name in ("frozen", "lwf", "ewc", "replay"):
        config[name].update(optimizer="muon", schedule="linear", rate_factor=2.5)
    for name in ("finetune", "frozen", "lwf", "ewc"):
        config[name].mask_old_classes = True
    config.replay.buffer_size = 2000
    return config
