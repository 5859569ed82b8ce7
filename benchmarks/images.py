"""Made-up images of CIFAR's shape. No step's time depends on what they show."""

import numpy as np


def arrays(num_classes: int, train_per_class: int, test_per_class: int) -> dict[str, np.ndarray]:
    """Noise, brighter or darker by class in each pixel, in the layout of drsjax's .npz."""
    rng = np.random.default_rng(0)
    pictures = rng.integers(0, 16, (num_classes, 1, 32, 32, 3), np.uint8)
    splits: dict[str, np.ndarray] = {}
    for split, count in (("train", train_per_class), ("test", test_per_class)):
        images = rng.integers(0, 240, (num_classes, count, 32, 32, 3), np.uint8)
        images += pictures
        splits[f"x_{split}"] = images.reshape(-1, 32, 32, 3)
        splits[f"y_{split}"] = np.arange(num_classes).repeat(count)
    return splits
