"""The example program, and the installed C++ package."""

import re
import statistics

import pytest

from support import BUILD, DATA, ROOT, run

DEMO = BUILD / "examples/gcn/gcn"
CORA = DATA / "cora"


def train(*options):
    text = run(DEMO, *options).stdout
    ending = re.search(r"time of an epoch .* ms\nchecksum (\w+)\ntest accuracy ([\d.]+)%\n$", text)
    return text, ending[1], float(ending[2])


def test_the_demo_learns_a_generated_graph_with_the_same_bits_at_any_thread_count():
    texts, checksums, accuracies = zip(
        *(train("--threads", count) for count in (1, 2, 5)), strict=True
    )
    assert "generated" in texts[0]
    assert len(set(checksums)) == 1
    assert train("--seed", 1)[1] != checksums[0]
    assert accuracies[0] > 80


@pytest.mark.skipif(not CORA.is_dir(), reason="the Cora files are not beside the checkout")
def test_the_demo_reaches_80_percent_on_cora():
    assert statistics.mean(train("--data", CORA, "--seed", seed)[2] for seed in range(5)) >= 80
    assert len({train("--data", CORA, "--threads", count)[1] for count in (1, 2, 5)}) == 1


def test_the_demo_reads_windows_files_and_names_a_bad_line(tmp_path):
    files = {
        "nodes.txt": "0 0\n1 0\n0 2\n",
        "edges.txt": "0 2\n2 0\n",
        "words.txt": "0 0\n1 1\n2 0",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert train("--data", tmp_path)[2] == 100
    (tmp_path / "edges.txt").write_text("0 2\n2 x\n")
    assert "edges.txt, line 2" in run(DEMO, "--data", tmp_path, status=1).stderr


def test_an_outside_project_uses_the_installed_package_after_it_has_moved(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "second")
    build = tmp_path / "build"
    run("cmake", "-S", ROOT / "tests/package", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert run(build / "consumer").stdout.split() == ["2", "0", "1"]
    assert re.search(
        rf"openblas.* => {re.escape(str(prefix))}", run("ldd", build / "consumer").stdout
    )
