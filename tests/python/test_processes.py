"""Threads, forks and several processes."""

import subprocess
import sys

import torch
from torch.testing import assert_close

import oarlock


def run(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120).split()


def test_the_thread_count_follows_pytorchs_unless_set():
    program = """
import os, torch, oarlock
threads = lambda: len(os.listdir("/proc/self/task"))
torch.set_num_threads(1)
x, before = torch.ones(1 << 22), threads()
oarlock.sum(x)
print(threads() - before)
oarlock.set_num_threads(3)
oarlock.sum(x)
print(threads() - before)
"""
    assert run(program) == ["0", "2"]


def test_the_first_call_may_be_a_compiled_one():
    program = """
import torch, oarlock
compiled = torch.compile(lambda x: oarlock.sum(x), fullgraph=True, backend="aot_eager")
print(compiled(torch.ones(3)).item())
"""
    assert run(program) == ["3.0"]


def test_a_saved_program_loads_in_a_new_process(tmp_path):
    path = tmp_path / "pooling.pt2"
    torch.export.save(torch.export.export(Pooling(), (BATCH,)), path)
    program = f"""
import torch, oarlock.torch
print(torch.export.load({str(path)!r}).module()(torch.tensor({BATCH.tolist()})).item())
"""
    assert float(run(program)[0]) == Pooling()(BATCH).item()


class Sums(torch.utils.data.Dataset):
    def __init__(self):
        self.x = torch.randn(1 << 21)

    def __len__(self):
        return 4

    def __getitem__(self, i):
        torch.set_num_threads(2)
        return oarlock.sum(self.x)


def test_dataloader_workers_after_the_parent_has_used_its_threads():
    data = Sums()
    expected = oarlock.sum(data.x)
    loader = torch.utils.data.DataLoader(
        data, None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert [total.item() for total in loader] == [expected.item()] * 4


class Pooling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.table = torch.nn.Parameter(torch.randn(10, 4, generator=generator))
        self.weight = torch.nn.Parameter(torch.randn(4, 3, generator=generator))

    def forward(self, ids):
        pooled = oarlock.max(oarlock.gather(self.table, ids), 1)
        return oarlock.mean(oarlock.logsumexp(oarlock.addmm(None, pooled, self.weight), 1))


BATCH = torch.arange(24).view(8, 3) * 7 % 10


def train_one_step(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(Pooling())
    model(BATCH[rank::2]).backward()
    torch.save([parameter.grad for parameter in model.parameters()], f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_get_the_gradients_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_one_step, (tmp_path,), nprocs=2)
    model = Pooling()
    expected = torch.autograd.grad(model(BATCH), list(model.parameters()))
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
