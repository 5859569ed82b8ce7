import numpy as np
import pytest
import toy
from scipy import ndimage

from drsjax import batch, data
from drsjax.data import scenarios, tasks
from drsjax.errors import UserError
from drsjax.settings import DataSettings


def deal(dataset, seed=0, **settings):
    return data.deal(dataset, DataSettings(**settings), seed)


def of_people(num_people=60, each=30, kind="writer"):
    rng, count = np.random.default_rng(0), num_people * each
    people = rng.permutation(np.arange(count) % num_people)
    dataset = data.from_arrays(
        x=rng.normal(size=(count, 2)), y=rng.integers(0, 3, count), task=people
    )
    return dataset._replace(groups=dataset.groups._replace(kind=kind))


@pytest.mark.parametrize("seed", range(20))
def test_every_example_lands_in_one_split_of_its_classes_task(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 30, rng.integers(2, 12))
    dataset, num_tasks = data.from_arrays(**toy.arrays(counts)), rng.integers(1, len(counts) + 1)
    dealt = deal(dataset, seed, num_tasks=int(num_tasks), validation_fraction=rng.uniform(0, 0.99))
    assert sorted(np.concatenate(dealt.train + dealt.validation)) == list(range(counts.sum()))
    assert sorted(np.concatenate(dealt.test)) == list(range(len(dataset.y_test)))
    assert np.ptp([len(classes) for classes in dealt.classes]) <= 1
    for classes, train, validation, test in zip(*dealt[1:5], strict=True):
        assert set(dataset.y_train[train]) == set(dataset.y_test[test]) == set(classes)
        assert set(dataset.y_train[validation]) <= set(classes)


def test_the_deal_follows_the_seed_and_is_stratified():
    dataset = data.from_arrays(**toy.arrays())
    first, again, other = (deal(dataset, seed, num_tasks=3) for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first.classes, other.classes)
    assert np.bincount(dataset.y_train[np.concatenate(first.validation)]).tolist() == [4] * 6


@pytest.mark.parametrize(("kind", "num_tasks"), [("shards", 7), ("people", 7), ("given", 60)])
@pytest.mark.parametrize("seed", range(3))
def test_without_sizes_every_example_is_used_once(kind, num_tasks, seed):
    dataset = of_people()
    dealt = deal(dataset, seed, tasks=kind, num_tasks=num_tasks)
    assert sorted(np.concatenate(dealt.train + dealt.validation)) == list(
        range(len(dataset.y_train))
    )
    assert sorted(np.concatenate(dealt.test)) == list(range(len(dataset.y_test)))


@pytest.mark.parametrize("kind", ["shards", "people"])
def test_sizes_are_met_and_only_people_keeps_people_apart(kind):
    dataset, sizes = of_people(), {"train_size": 100, "validation_size": 5, "test_size": 20}
    dealt = deal(dataset, tasks=kind, num_tasks=4, **sizes)
    assert dealt.sizes().tolist() == [[100, 5, 20]] * 4
    assert len(set(np.concatenate(dealt.train + dealt.validation))) == 420
    assert len(set(np.concatenate(dealt.test))) == 80
    people = [
        {
            *dataset.groups.train[train],
            *dataset.groups.train[validation],
            *dataset.groups.test[test],
        }
        for train, validation, test in zip(*dealt[2:5], strict=True)
    ]
    assert (sum(map(len, people)) == len(set.union(*people))) == (kind == "people")
    assert (max(map(len, people)) <= 6) == (kind == "people")


def test_one_person_a_task():
    dataset = of_people()
    dealt = deal(dataset, tasks="people", num_tasks=5, people_per_task=1)
    assert [{str(p) for p in dataset.groups.train[own]} for own in dealt.train] == [
        {n} for n in dealt.names
    ]
    assert dealt.sizes().sum(axis=1).tolist() == [30] * 5


def test_a_given_task_does_not_depend_on_later_ones(rng):
    y, x = np.arange(300) % 6, rng.normal(size=(300, 4)) * np.arange(1, 301)[:, None]
    names = np.array(list("fbdace"))[y]
    found = []
    for num_tasks in (2, 3):
        own = y // 2 < num_tasks
        dataset = data.from_arrays(x=x[own], y=names[own], task=y[own] // 2)
        dealt = deal(dataset, tasks="given", num_tasks=num_tasks, scenario="class")
        found.append(
            [
                dataset.x_train[dealt.train[1]],
                dataset.x_test[dealt.test[1]],
                dealt.scaling,
                dealt.outputs[:2],
            ]
        )
    np.testing.assert_equal(*found)


def test_the_sources_own_validation_split_is_kept():
    arrays = toy.arrays((5, 5))
    dataset = data.from_arrays(**arrays, x_val=arrays["x_test"][::4], y_val=arrays["y_test"][::4])
    dealt = deal(dataset, num_tasks=1)
    np.testing.assert_equal((dealt.train, dealt.validation), ([range(10)], [range(10, 15)]))


@pytest.mark.parametrize("shape", [(28, 28), (7, 12)])
@pytest.mark.parametrize("degrees", [0, 18, 100, 180])
def test_rotation_is_scipys(shape, degrees, rng):
    image = rng.integers(1, 256, (*shape, 3), np.uint8)
    turned = batch.rearrange(image[None], tasks.rotation(*shape, degrees)[None])[0]
    expected = ndimage.rotate(image, degrees, reshape=False, order=0, mode="grid-constant")
    np.testing.assert_array_equal(turned, expected)


def test_permutations_are_whole_and_follow_the_task_and_the_seed():
    dataset = data.from_arrays(**toy.arrays())
    first, other = (deal(dataset, seed, tasks="permuted", num_tasks=3).pixels for seed in (0, 1))
    np.testing.assert_array_equal(np.sort(first), [first[0]] * 3)
    assert len({row.tobytes() for row in (*first, *other)}) == 5


@pytest.mark.parametrize(
    ("scenario", "classes", "outputs", "competing", "chance"),
    [
        ("task", [[4, 0, 2], [3, 1]], [[0, 1, 2], [0, 1]], [3, 2], 5 / 12),
        ("domain", [[4, 0, 2], [3, 1]], [[0, 1, 2], [0, 1]], [3, 3], 5 / 12),
        ("class", [[4, 0, 2], [3, 1]], [[0, 1, 2], [3, 4]], [3, 5], 1 / 4),
        ("task", [[0, 1], [1, 2]], [[0, 1], [0, 1]], [2, 2], 1 / 2),
        ("domain", [[0, 1], [1, 2]], [[0, 1], [1, 2]], [2, 3], 1 / 2),
        ("class", [[0, 1], [1, 2]], [[0, 1], [1, 2]], [2, 3], 1 / 2),
    ],
)
def test_outputs(scenario, classes, outputs, competing, chance):
    found = scenarios.outputs(list(map(np.array, classes)), DataSettings(scenario=scenario))
    dealt = data.Stream(None, classes, *[None] * 4, scenario, found, None, None)
    assert [own.tolist() for own in found] == outputs
    assert scenarios.competing(dealt).sum(axis=1).tolist() == competing
    examples = [np.array(one_of_each) for one_of_each in classes]
    assert scenarios.chance_by_task(dealt, np.arange(5), examples).mean() == pytest.approx(chance)


def test_standardised_inputs_ignore_each_features_units(rng):
    x = np.c_[rng.normal(size=(200, 3)), np.zeros(200)]
    scaled = []
    for units in (x, x * [1e-6, 1, 1e6, 1] + [0, 50, -3e6, 9]):
        dataset = data.from_arrays(x=units, y=np.arange(200) % 4)
        dealt = deal(dataset, num_tasks=2)
        scaled.append(np.asarray(batch.scale(dataset.x_train[dealt.train[0]], dealt.scaling)))
    np.testing.assert_allclose(*scaled, atol=1e-4)
    np.testing.assert_allclose(np.sinh(scaled[0]).std(axis=0).ravel(), [1, 1, 1, 0], atol=1e-4)


IMAGES = toy.arrays((3,) * 4)
TASK_IDS = {"task_train": IMAGES["y_train"] // 2, "task_test": IMAGES["y_test"] // 2}


@pytest.mark.parametrize(
    ("changes", "settings", "cause"),
    [
        ({"y_test": IMAGES["y_test"] // 2}, {}, "class 2 has no test examples"),
        ({}, {"tasks": "given", "num_tasks": 2}, "the data gives 1 tasks"),
        ({}, {"tasks": "people"}, "needs LEAF's writers"),
        ({}, {"tasks": "shards", "num_tasks": 13}, "task 13 has no train examples"),
        (
            {},
            {"tasks": "shards", "scenario": "class"},
            "no task after the first brings a new class",
        ),
        (
            TASK_IDS | {k: IMAGES[k] % 2 for k in ("y_train", "y_test")},
            {"tasks": "given", "scenario": "class"},
            "labels of their own",
        ),
        ({}, {"tasks": "permuted", "num_tasks": 10**9}, "the limit is 1,000"),
        (TASK_IDS, {"tasks": "given", "num_tasks": 3}, "the data gives 2 tasks"),
        (TASK_IDS, {"tasks": "people", "num_tasks": 3}, "the data has 2 people"),
        (
            TASK_IDS | {"task_test": IMAGES["y_test"] % 2},
            {"tasks": "given"},
            "task 0 has test examples of class 2",
        ),
        (
            {"x_train": np.eye(12), "x_test": np.ones((40, 12))},
            {"tasks": "rotated"},
            "needs images",
        ),
    ],
)
def test_tasks_that_cannot_be_made_say_why(changes, settings, cause):
    with pytest.raises(UserError, match=cause):
        deal(data.from_arrays(**IMAGES | changes), **{"num_tasks": 2} | settings)


def test_leafs_pseudo_users_are_not_taken_for_writers():
    with pytest.raises(UserError, match="pseudo-users, not writers"):
        deal(of_people(kind="shard"), tasks="people")


def dealt_classes(num_classes=100, **settings):
    dataset = data.from_arrays(**toy.arrays((3,) * num_classes))
    return [task.tolist() for task in data.deal(dataset, DataSettings(**settings), 5).classes]


def test_a_given_class_order_and_a_larger_first_task():
    tasks = dealt_classes(num_tasks=6, class_order="pycil", first_task_classes=50)
    assert tasks[0][:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]  # as PyCIL logs it
    assert list(map(len, tasks)) == [50, 10, 10, 10, 10, 10]
    assert dealt_classes(4, num_tasks=2, class_order="3, 0,1,2") == [[3, 0], [1, 2]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"class_order": "0,1,2"}, "but it lacks '3'"),
        ({"class_order": "0,1,2,3,3"}, "has '3' too often"),
        ({"first_task_classes": 4}, "can't be 2"),
        ({"class_order": "sorted", "tasks": "shards"}, "need data.tasks=classes"),
    ],
)
def test_an_order_that_does_not_fit_is_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        dealt_classes(4, num_tasks=2, **settings)
