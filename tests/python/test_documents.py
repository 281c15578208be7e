"""The Python examples in the manual and in the docstrings."""

import doctest
import importlib
import re

import numpy as np
import pytest

import oarlock
from support import ROOT


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/backends.md", "docs/paddle_ops.md"]
)
def test_an_example_runs_and_prints_what_its_comments_say(page, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec(example, {})
    promised = re.findall(r"^print\(.*\)  # (.*)$", example, re.MULTILINE)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


@pytest.mark.parametrize(
    "name", ["_addmm", "_grouped", "_indexing", "_plans", "_reductions", "_runtime", "_slicing"]
)
def test_docstring_examples(name):
    module, runner = importlib.import_module(f"oarlock.{name}"), doctest.DocTestRunner()
    for public in set(oarlock.__all__) & set(vars(module)):
        for test in doctest.DocTestFinder().find(
            vars(module)[public], public, False, {"np": np, "oarlock": oarlock}
        ):
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
