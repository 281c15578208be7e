"""The Python examples in the manual and in the docstrings."""

import doctest
import re
import typing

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


@pytest.mark.parametrize("name", sorted(set(oarlock.__all__) - {"__version__"}))
def test_docstring_examples(name):
    public, runner = getattr(oarlock, name), doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(public, name, False, {"np": np, "oarlock": oarlock}):
        runner.run(test)
    assert runner.failures == 0
    if "_operators" in getattr(getattr(public, "__code__", None), "co_filename", ""):
        assert runner.tries > 0
        assert "Shapes: " in public.__doc__
        assert typing.get_type_hints(public)
