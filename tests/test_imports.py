"""What the manual promises can be imported, and a command imports only what it needs."""

import pkgutil
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from drsjax import cli
from drsjax._registry import DATASETS, ENCODERS

ROOT = Path(__file__).parents[1]

# Programs import these, so no release may move them.
RELEASED = {
    "api": "run inspect sweep tune report load predict evaluate extend check resume clear_cache",
    "prediction": "Classifier Prediction Answer",
    "sweeps.runner": "Outcome",
    "checks": "Verdict",
    "config": "default_config",
    "errors": "UserError",
    "settings": "setting one_of ANY POSITIVE NON_NEGATIVE DataSettings",
    "prox": "quadratic l1 kronecker_quadratic renyi_gaussian inexact InexactResult",
    "splitting": "solve advance Result",
    "optimizers": "douglas_rachford solution DouglasRachfordState",
    "divergence": "renyi_gaussian renyi_extended variance_weights weighted_renyi",
    "kronecker": "Factor factorize sketch dense apply",
    "curvature": "Fisher Memory batch_sums",
    "linen": "categorical_score fisher remember prox",
    "batch": "Batch",
    "data": "load Dataset",
    "models": "register_encoder Params",
    "models.encoders": "register_encoder Dropout",
    "models.network": "Model Output head_logits",
    "methods": "register",
    "methods.base": "Method Context Task Info SumOverTask MethodSettings BaselineSettings adam "
    "unless_padding task_loss summarise",
    "methods.learner": "State shared network init begin_task descend iterate at_y keep_head "
    "predict plain NO_SPLITTING",
    "methods.penalty": "Penalty SplitSettings split summed",
    "methods.contract": "Contract Trial flat",
    "methods.finetune": "build",
    "methods.parts.updates": "chosen",
    "methods.parts.episodes": "MetaSettings",
}


def test_every_released_name_imports_and_is_in_the_reference():
    reference = runpy.run_path(str(ROOT / "scripts/write_api_reference.py"))["render"]()
    for module, names in RELEASED.items():
        for name in names.split():
            assert pkgutil.resolve_name(f"drsjax.{module}:{name}") is not None
            assert f"`{name}`" in reference


def modules_after(*arguments):
    code = "import atexit, sys; from drsjax import cli; "
    code += "atexit.register(lambda: print(*sys.modules)); sys.exit(cli.main(sys.argv[1:]))"
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    return set(output.splitlines()[-1].split())


def test_help_imports_no_jax():
    assert not modules_after("run", "--help") & {"jax", "matplotlib", "scipy"}


@pytest.mark.slow
def test_a_report_imports_no_trainer(tmp_path):
    results = ROOT / "results/quickstart/finetune.json"
    loaded = modules_after("report", str(results), f"--out={tmp_path}")
    assert "drsjax.reporting.page" in loaded
    assert not loaded & {"jax", "orbax", "drsjax.engine", "drsjax.methods"}


def test_help_lists_every_encoder_and_dataset(capsys):
    with pytest.raises(SystemExit):
        cli.main(["run", "--help"])
    words = capsys.readouterr().out.replace(",", " ").split()
    assert {*ENCODERS, *DATASETS} <= set(words)
