import jax
import numpy as np
import pytest
from scipy import ndimage

from drsjax import augmentation, batch
from drsjax.settings import TrainSettings

KEY = jax.random.key(0)


@pytest.fixture
def image(rng):
    return rng.uniform(-1.5, 1.5, (9, 9, 3)).astype("f4")


def test_a_turn_and_its_label_go_together(image):
    images, labels, mask = np.tile(image, (64, 1, 1, 1)), np.full(64, 2, np.int32), np.arange(3) > 0
    plain = batch.Batch(images, labels, None, mask[None], None, None, KEY)
    train = TrainSettings(rotations=True)
    varied = batch.varied(batch.upright(plain, train), train)
    assert set(varied.labels.tolist()) == {8, 9, 10, 11}
    assert np.flatnonzero(varied.class_mask).tolist() == list(range(4, 12))
    for turned, label in zip(varied.images, varied.labels.tolist(), strict=True):
        np.testing.assert_array_equal(turned, np.rot90(image, label - 8))


def test_a_warp_is_scipys(image):
    warp = jax.jit(augmentation._warped)
    rotated = ndimage.rotate(image, -21, reshape=False, order=0, mode="grid-constant")
    np.testing.assert_array_equal(warp(image, np.float32([0, 0, 0, 0, 0.7])), rotated)
    shifted = ndimage.shift(image, (0, 2, 0), order=0)
    np.testing.assert_array_equal(warp(image, np.float32([0, 0, 0, -4 / 9, 0])), shifted)


def test_distortions_vary_keep_the_range_and_leave_some_images_alone(image):
    images = np.tile(image, (520, 1, 1, 1))
    distort = jax.jit(augmentation.distorted)
    np.testing.assert_array_equal(distort(images, KEY, 0.0), images)
    distorted = np.asarray(distort(images, KEY, 1.0))
    assert np.abs(distorted).max() <= 2
    assert 30 < (distorted == images).all(axis=(1, 2, 3)).sum() < 130
    assert len(np.unique(distorted, axis=0)) > 250
