"""Split MNIST: 5 tasks of 2 digits.

python experiments/main.py --config=configs/mnist.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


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
    # The best trials of results/baselines/mnist_small_tuning.json.
    config.drs_diagonal.stability = 2500.0
    config.drs_l1.stability = 15.0
    config.l2.stability = 1.2
    config.ewc.stability = 2500.0
    config.si.stability = 250.0
    config.lwf.stability = 2.0
    config.vcl.initial_std = 0.04
    config.evcl.elasticity = 2500.0
    config.ucl.stability = 4.0
    config.tag.rate_factor = 0.16
    config.upgd.rate_factor = 0.4
    config.spg.rate_factor = 1.0
    config.gpm.slack = 0.03
    config.sgp.stiffness = 10.0
    config.hat.sparsity = 0.22
    config.wsn.rate_factor = 2.5
    config.ibpcl.concentration = 0.5
    config.ban.mask_rate = 150.0
    config.replay.rate_factor = 1.0
    config.agem.rate_factor = 1.0
    config.pocl.rate_factor = 2.5
    config.sbmcl.update(rate_factor=2.5, meta_data="omniglot", meta_invert=True)
    return config
