"""The Python examples learn, and give the same bits when trained twice."""

import importlib
import re
import sys

import pytest

from support import DATA, ROOT

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the data is not beside the checkout")


@pytest.fixture
def run_twice(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples" / "python")

    def run(name, *options):
        monkeypatch.setattr(sys, "argv", [name, *options])
        texts = []
        for _ in range(2):
            importlib.import_module(name).main()
            texts.append(capsys.readouterr().out)
        first, second = (re.search(r"checksum (\w+)", text)[1] for text in texts)
        assert first == second
        return texts[0]

    return run


@pytest.mark.parametrize(
    "command",
    [
        "graph_network --model gcn --edges 100000 --steps 5",
        "mixture_of_experts --steps 3",
        "energy_model --steps 3",
        pytest.param("graph_network --model sage --edges github --steps 3", marks=needs_data),
        pytest.param("bag_of_words --steps 40", marks=needs_data),
    ],
)
def test_the_loss_falls(run_twice, command):
    first, last = re.search(r"loss (\S+) -> (\S+),", run_twice(*command.split())).groups()
    assert float(last) < float(first)


@needs_data
def test_gat_learns_cora(run_twice):
    assert float(re.search(r"([\d.]+)%", run_twice("gat_cora", "--steps", "60"))[1]) > 75
