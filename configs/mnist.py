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
    # The winners of experiments/tune_baselines.py on `mnist_small`.
    set_baselines(
        config,
        drs_diagonal={"stability": 2500.0},
        drs_l1={"stability": 15.0},
        l2={"stability": 1.2},
        ewc={"stability": 2500.0},
        si={"stability": 250.0},
        lwf={"stability": 2.0},
        vcl={"initial_std": 0.04},
        evcl={"elasticity": 2500.0},
        ucl={"stability": 4.0},
        tag={"rate_factor": 0.16},
        upgd={"rate_factor": 0.4},
        spg={"rate_factor": 1.0},
        gpm={"slack": 0.03},
        sgp={"stiffness": 10.0},
        hat={"sparsity": 0.22},
        wsn={"rate_factor": 2.5},
        ibpcl={"concentration": 0.5},
        ban={"mask_rate": 150.0},
        replay={"rate_factor": 1.0},
        agem={"rate_factor": 1.0},
        pocl={"rate_factor": 2.5},
        sbmcl={"rate_factor": 2.5, "meta_data": "omniglot", "meta_invert": True},
    )
    return config
