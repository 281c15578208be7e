"""Threads, forks, several processes, and what can go wrong in one."""

import sys

import pytest
import torch
from torch.testing import assert_close

import oarlock
import support
from support import run_python


def run(program):
    return run_python(program, timeout=120).stdout.split()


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


def test_plans_of_pytorchs_tensors_start_no_threads_of_ours(geometric):
    program = """
import os, torch, oarlock
torch.jit.script = torch.jit._script.script
from oarlock.pyg._edges import Edges
torch.set_num_threads(1)
edges = torch.randint(1 << 16, (2, 1 << 19))
before = len(os.listdir("/proc/self/task"))
graph = oarlock.Graph(*edges, 1 << 16)
graph.prepare_backward(), graph.sorted(), graph.src.position
Edges(edges, 1 << 16, 1 << 16).looped_weights(torch.ones(1 << 19), 1)
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert run(program) == ["0"]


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


def test_a_child_may_first_import_oarlock_after_pytorch_has_used_its_threads():
    program = """
import os, signal, torch
torch.set_num_threads(2)
x = torch.ones(1 << 22)
x.exp().sum()
if os.fork() == 0:
    signal.alarm(40)
    import oarlock
    oarlock.set_num_threads(2)
    print(oarlock.sum(x).item(), flush=True)
    os._exit(0)
print(os.wait()[1])
"""
    assert run(program) == ["4194304.0", "0"]


def test_plans_of_pytorchs_ids_reach_spawned_processes(tmp_path):
    program = """
import torch, oarlock

def results(graph, groups, runs):
    x = torch.tensor([1.0, 2, 4])
    assert type(groups.ids) is torch.Tensor
    sums = oarlock.aggregate(x, graph), *(oarlock.segment_reduce(x, g) for g in (groups, runs))
    return "".join(str(int(value)) for value in torch.cat(sums))

def show(rank, plans):
    print(results(*plans))

if __name__ == "__main__":
    ids = torch.tensor([1, 0, 1])
    runs = oarlock.Groups.from_offsets(torch.tensor([0, 2, 3]))
    plans = oarlock.Graph(torch.arange(3), ids, 3), oarlock.Groups(ids), runs
    torch.multiprocessing.spawn(show, (plans,))
    loader = torch.utils.data.DataLoader(
        [plans], None, num_workers=1, multiprocessing_context="spawn", timeout=90
    )
    for returned in loader:
        show(0, returned)
"""
    (script := tmp_path / "spawning.py").write_text(program)
    assert support.run(sys.executable, script, timeout=120).stdout.split() == ["2502534"] * 2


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


def test_the_thread_count_follows_affinity():
    program = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import oarlock
print(oarlock.num_threads())
"""
    assert run(program) == ["1"]


CAPPED = """
import resource, numpy as np, oarlock
def cap(megabytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), resource.RLIM_INFINITY))
"""


def test_absurd_sizes_are_refused_before_memory_is_touched():
    many = "np.broadcast_to(np.int64(0), 2**59)"
    refusals = {
        "segment_reduce([1.0], [2**40])": "MemoryError",
        "segment_reduce([1.0], [2**63 - 1])": "ValueError",
        "Groups([2**40])": "MemoryError",
        f"Groups({many})": "MemoryError",
        f"Groups.from_offsets({many})": "MemoryError",
        "Graph([0], [0], 2**40)": "MemoryError",
        f"gather(np.ones((2, 1024)), {many})": "ValueError",
        f"scatter(np.ones((2, 64)), {many}[: 2**53], np.ones(64), reduce='sum')": "MemoryError",
        "pad([1], [(2**62, 2**62)])": "ValueError",
        "pad([[1]], [(2**32, 0), (2**32, 0)])": "ValueError",
        "sum(np.ones((2**40, 0)), 1)": "MemoryError",
        "addmm(None, np.ones((2**40, 0)), np.ones((0, 2**40)))": "ValueError",
    }
    # The limit on processor time turns a slow refusal into a failure.
    program = f"""{CAPPED}
cap(256)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
for call in {list(refusals)}:
    try:
        eval("oarlock." + call)
    except Exception as error:
        print(type(error).__name__, str(error).startswith(call.split("(")[0] + ": "))
print(peak() - before < 32 << 10, oarlock.sum([1, 2]))
"""
    expected = [word for kind in refusals.values() for word in (kind, "True")]
    assert run(program) == [*expected, "True", "3"]


@pytest.mark.parametrize(
    "call", ["addmm(None, x, x)", "segment_reduce(x.ravel(), ids, 'logsumexp')"]
)
def test_under_a_rising_memory_cap_a_call_fails_in_good_order_until_it_fits(call):
    program = f"""{CAPPED}
oarlock.set_num_threads(3)
x, ids = np.ones((1024, 1024), "float32"), np.arange(1 << 20) * 7 % (1 << 19)
for megabytes in range(1, 1000):
    cap(megabytes)
    try:
        result = oarlock.{call}
        break
    except MemoryError:
        oarlock.empty_cache()
cap(1 << 20)
print(megabytes > 1, (result == oarlock.{call}).all(), (x == 1).all())
"""
    assert run(program) == ["True"] * 3


@pytest.mark.parametrize("count", [1, 60])
def test_freed_results_leave_capped_address_space_to_others(count):
    program = f"""{CAPPED}
oarlock.set_num_threads(1)
cap(100)
results = [oarlock.pad(np.ones(1, "uint8"), [(0, (60 << 20) // {count})]) for _ in range({count})]
del results
print(np.empty(85 << 20, "uint8").size >> 20)
"""
    assert run(program) == ["85"]


def test_ctrl_c_falls_between_calls_and_loses_nothing():
    program = """
import os, signal, threading, numpy as np, oarlock
signal.signal(signal.SIGINT, signal.default_int_handler)
table, ids = np.zeros((4096, 256), "int32"), np.arange(4096)
for _ in range(5):
    try:
        threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            oarlock.scatter(table, ids, np.int32(1), reduce="sum", out=table)
    except KeyboardInterrupt:
        print(oarlock.min(table) == oarlock.max(table) == table[0, 0])
"""
    assert run(program) == ["True"] * 5


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_conversion_is_not_blamed_on_the_argument(fault):
    class Interrupted:
        def __array__(self, dtype=None, copy=None):
            raise fault

    with pytest.raises(fault):
        oarlock.sum(Interrupted())


@pytest.mark.parametrize("call", ["sum(x[0])", "addmm(None, x, x)"])
def test_the_interpreter_may_end_while_daemon_threads_are_in_calls(call):
    program = f"""
import threading, numpy as np, oarlock
x, called = np.ones((600, 600), "float32"), threading.Event()
def work():
    while True:
        oarlock.{call}
        called.set()
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
print(called.wait())
"""
    for _ in range(8):  # the end finds the threads at other places, their first imports among them
        assert run(program) == ["True"]


def test_backward_through_a_long_chain_in_pytorch():
    x = torch.zeros(3, requires_grad=True)
    rotation = oarlock.Groups(torch.tensor([1, 2, 0]))
    y = x
    for _ in range(100_000):
        y = oarlock.gather(y, rotation)
    y.backward(torch.tensor([1.0, 2, 4]))
    del y  # freeing the chain must not recurse either
    assert x.grad.tolist() == [4, 1, 2]
