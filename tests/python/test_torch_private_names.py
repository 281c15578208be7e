"""Oarlock works without any one of the private names of PyTorch's that it uses."""

import sys
from pathlib import Path

from oarlock._torch import private
from support import run


def test_each_can_be_removed():
    assert len(private.NAMES) > 10
    names = [":".join(each) for each in private.NAMES]
    run(sys.executable, Path(__file__).with_name("without_private_names.py"), *names)
