"""Three learners on a shipped sample of Fashion-MNIST, in 5 tasks of 2 classes. Needs no download.

python experiments/main.py --config=configs/quickstart.py
"""

from ml_collections import ConfigDict

from drsjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.methods = ("finetune", "drs_paper", "drs_kfac")
    config.data.name = "fashion_mnist_sample"
    config.data.num_tasks = 5
    config.data.image_size = 16
    config.model.encoder = "small_cnn"
    config.model.decoder_width = 128
    config.train.epochs = 5
    config.drs_kfac.stability = 100.0  # Tasks this easy saturate the softmax, so F is small.
    config.finetune.rate_factor = 0.5
    config.drs_paper.rate_factor = 1.0
    config.drs_paper.inner_steps = 20
    return config
