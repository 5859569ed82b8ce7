"""Split MNIST by class, with no task id: the pairs 0/1 to 8/9, in that order.

python experiments/main.py --config=configs/mnist_class.py
"""

from drsjax.configs import mnist
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = mnist.get_config()
    config.methods = ("drs_kfac",)
    config.data.update(scenario="class", class_order="sorted")
    config.model.update(encoder="pyramid_narrow", dropout=0.2)
    config.train.epochs = 1
    config.readout.update(class_share=0.9, shrinkage=0.1)
    config.drs_kfac.stability = 200.0
    for name in ("drs_kfac", "kfac_summed", "finetune", "joint"):
        config[name].latent = False
    return config
