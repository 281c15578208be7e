"""Times a few operators on a device, beside Oarlock's own CPU back end."""

import argparse
import statistics
import time
from functools import partial

import numpy as np

import oarlock

ROWS, WIDTH, EDGES = 50_000, 64, 200_000
REPEATS = 5


def calls_on(device):
    random = np.random.default_rng(0)
    x, updates, square = (
        oarlock.to_device(random.random(shape, np.float32), device)
        for shape in ((ROWS, WIDTH), (EDGES, WIDTH), (1024, 1024))
    )
    src, dst = (
        oarlock.to_device(random.integers(ROWS, size=EDGES, dtype=np.int32), device) for _ in "sd"
    )
    groups, graph = oarlock.Groups(dst, ROWS), oarlock.Graph(src, dst, ROWS)
    return {
        "sum of 4 elements": partial(oarlock.sum, oarlock.to_device(np.ones(4, "f"), device)),
        "sum, 200,000 x 64": partial(oarlock.sum, updates),
        "sum over axis 0": partial(oarlock.sum, updates, axis=0),
        "gather, 200,000 of 50,000 rows": partial(oarlock.gather, x, src),
        "scatter sum, raw index": partial(oarlock.scatter, x, dst, updates, reduce="sum"),
        "segment_reduce with a plan": partial(oarlock.segment_reduce, updates, groups),
        "aggregate, 200,000 edges": partial(oarlock.aggregate, x, graph),
        "Groups of 200,000 ids": partial(oarlock.Groups, dst, ROWS),
        "addmm, 1,024 cubed": partial(oarlock.addmm, None, square, square),
    }


def milliseconds(call):
    """The median, with the wait for the device. The first run, which may compile, is left out."""
    times = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        call()
        oarlock.check_errors()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    device = parser.parse_args().device
    on_device, on_cpu = calls_on(device), calls_on("cpu")
    print(f"| float32, ms | {device} | cpu |\n|---|---|---|")
    for name, call in on_device.items():
        print(f"| {name} | {milliseconds(call):.3g} | {milliseconds(on_cpu[name]):.3g} |")


if __name__ == "__main__":
    main()
