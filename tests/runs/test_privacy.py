"""By default nothing that holds a user's single examples outlives the command."""

import formats
import numpy as np
import pytest
import toy
from PIL import Image

from drsjax import api, data
from drsjax.engine import problems
from drsjax.runs import overview
from drsjax.settings import DataSettings


@pytest.mark.parametrize("config", ["custom", "cifar100_small"])
@pytest.mark.slow
def test_inspect_and_run_write_only_the_workdir(config, tmp_path):
    make = formats.image_folder if config == "custom" else formats.cifar_binary
    settings = toy.settings(seeds=0, data__num_tasks=2, train__epochs=1, data__image_size=4)
    settings["data.path"] = make(tmp_path / "data")
    api.inspect(config, settings, workdir=tmp_path / "run")
    api.run(f"{config}:finetune", settings, workdir=tmp_path / "run")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "run"]


def test_the_sheet_has_class_means_unless_examples_are_asked_for(tmp_path):
    arrays = toy.arrays((30, 4, 1))
    settings = DataSettings(num_tasks=1, validation_fraction=0.0)
    problem = problems.build(data.from_arrays(**arrays), settings, toy.MODEL, toy.TRAIN, [0])
    means, classes = overview.class_means(problem, 0)
    np.testing.assert_allclose(means[classes == 0][0], arrays["x_train"][:30].mean(0), atol=1)
    assert np.ptp(means[classes != 0]) == 0

    def shows_the_lone_example(**options):
        sheet = api.inspect("custom", arrays=arrays, workdir=tmp_path, **options)
        colours = {colour for _, colour in Image.open(sheet).convert("RGB").getcolors(2**24)}
        return set(map(tuple, arrays["x_train"][-1].reshape(-1, 3).tolist())) <= colours

    assert not shows_the_lone_example()
    assert shows_the_lone_example(examples=True)


def test_a_method_with_a_buffer_says_that_it_stores_examples(tmp_path, capsys):
    api.inspect("custom:replay,finetune", arrays=toy.arrays(), workdir=tmp_path)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "stores up to" in line)
    assert "replay stores up to 1,000 training examples" in line
