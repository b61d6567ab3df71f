import doctest
import subprocess
import sys
from importlib import import_module

import pytest

import rsel_backend


def test_the_public_names():
    assert rsel_backend.__all__ == [
        "BoxCampaign",
        "Campaign",
        "TagCampaign",
        "embed_images",
        "predict_images",
        "select_ipm",
        "select_joint",
    ]
    assert all(callable(getattr(rsel_backend, name)) for name in rsel_backend.__all__)


def test_help_loads_nothing_heavy():
    program = (
        "import sys; from rsel_backend.cli.main import app; app(['--help'], standalone_mode=False);"
        "[app([each.name, '--help'], standalone_mode=False) for each in app.registered_commands];"
        "sys.exit(str({'torch', 'numba', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == "set()\n"


@pytest.mark.parametrize("module", ["api.campaign", "core.select.ipm", "core.select.joint", "api.tags"])
def test_docstring_examples(module):
    results = doctest.testmod(import_module(f"rsel_backend.{module}"))
    assert results.attempted > results.failed == 0
