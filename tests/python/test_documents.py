"""The Python examples in the manual."""

import re

import pytest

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
