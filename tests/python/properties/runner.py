"""The properties by name, and what runs one of their cases."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable

import numpy as np
import torch

import oarlock
from properties import chains, checks, frontends, plans, thresholds
from properties.draw import Draw
from properties.families import DIFFERENTIABLE, FAMILIES, WITHOUT_GRADIENT

_FINITE = {"finite": True}
_SMOOTH = _FINITE | {"dtype": np.float64, "sparse_grad": False}
_NONLINEAR = {"prod", "max", "min", "logsumexp", "segment_softmax", *WITHOUT_GRADIENT}


@dataclasses.dataclass
class Property:
    check: Callable
    #: Its cases in one round. The test suite runs one round, and the soak as many as it needs.
    share: int
    fixed: dict = dataclasses.field(default_factory=dict)
    #: One of these bounds the product of a case's sizes.
    rooms: tuple = (1, 1, 1, 1, 1, 300, 300, 20_000)


def _of_operators(kind, check, share, names, fixed, **options):
    def bound(family):
        return lambda draw: check(family(draw), draw)

    return {
        f"{kind}/{name}": Property(bound(FAMILIES[name]), share, fixed, **options) for name in names
    }


def _check_large(draw):
    _, name, fixed = draw.random.choice(thresholds.THRESHOLDS)
    draw.fixed = PROPERTIES[name].fixed | thresholds.loosened(fixed)
    PROPERTIES[draw.choice("property", [name])].check(draw)


_LINEAR = [name for name in FAMILIES if name not in _NONLINEAR]
_DENSE_GRADIENT = _FINITE | {"sparse_grad": False}
_SMALL = {"rooms": (1,)}

PROPERTIES = {
    **_of_operators("result", checks.check_result, 200, FAMILIES, {}),
    **_of_operators("gradient", checks.check_gradients, 80, DIFFERENTIABLE, _FINITE),
    **_of_operators("adjoint", checks.check_adjoint, 25, _LINEAR, _SMOOTH),
    **_of_operators("vmap", frontends.check_batched, 4, FAMILIES, _DENSE_GRADIENT, **_SMALL),
    **_of_operators("jvp", frontends.check_forward_mode, 3, DIFFERENTIABLE, _SMOOTH, **_SMALL),
    **_of_operators("paddle", frontends.check_paddle, 8, FAMILIES, _SMOOTH, **_SMALL),
    "chain": Property(chains.check_chain, 100, _SMOOTH | {"values": "normal"}, **_SMALL),
    "large": Property(_check_large, 10, **_SMALL),
    "groups": Property(plans.check_groups, 100),
    "graph": Property(plans.check_graph, 100),
    "distinct_ids": Property(plans.check_distinct_ids, 50),
    "embedding_bag_grad": Property(plans.check_bag_gradient, 100, _DENSE_GRADIENT),
    # These take a large part of a second each, so no round has any.
    **_of_operators("compile", frontends.check_compiled, 0, FAMILIES, _DENSE_GRADIENT, **_SMALL),
    **_of_operators("export", frontends.check_exported, 0, FAMILIES, _DENSE_GRADIENT, **_SMALL),
}


@contextlib.contextmanager
def settings():
    """Keeps the oracles quiet and on one thread, and afterwards restores what cases change."""
    ours, theirs = oarlock.num_threads(), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Mean of empty slice")
            yield
    finally:
        oarlock.set_simd_target(oarlock.simd_targets()[0])
        oarlock.set_num_threads(ours)
        torch.set_num_threads(theirs)


def run_case(name, seed, **fixed):
    """Call it within `settings`."""
    chosen = PROPERTIES[name]
    draw = Draw(f"{name} {seed}", **(chosen.fixed | fixed))
    draw.room = 1 if fixed else draw.random.choice(chosen.rooms)
    targets = oarlock.simd_targets()
    oarlock.set_simd_target(targets[draw.random.choice([0, 0, 1, -1]) % len(targets)])
    oarlock.set_num_threads(draw.random.choice(checks.THREAD_COUNTS))
    try:
        chosen.check(draw)
    except Exception as error:
        choices = ", ".join(f"{key}={value}" for key, value in draw.chosen)
        command = "" if fixed else f"\nRepeat it: tests/python/soak.py --case {name} {seed}"
        raise AssertionError(f"{name}: {error!r}\n{choices}{command}") from error
