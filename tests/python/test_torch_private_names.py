"""Oarlock works without any one of the private names of PyTorch's that it uses."""

import sys
from pathlib import Path

import torch

from oarlock._torch import private
from support import run


def test_each_can_be_removed():
    assert len(private.NAMES) > 10
    names = [":".join(each) for each in private.NAMES]
    run(sys.executable, Path(__file__).with_name("without_private_names.py"), *names)


def test_a_module_may_have_hooks_if_any_of_their_private_lists_is_gone():
    assert not private.may_have_hooks(torch.nn.ReLU())
    for kind in ("forward", "forward_pre", "backward", "backward_pre"):
        module = torch.nn.ReLU()
        delattr(module, f"_{kind}_hooks")
        assert private.may_have_hooks(module)
