"""Uses the installed wheel in a process that has loaded the C++ libraries named by LD_PRELOAD."""

import os
import re
from pathlib import Path

import numpy as np

import oarlock

assert oarlock.segment_reduce([1, 2, 4], [1, 0, 1]).tolist() == [2, 5]
assert oarlock.addmm(None, np.ones((300, 300)), np.ones((300, 300))).sum() == 300**3
assert oarlock.sum(oarlock.to_device(np.ones(5, np.float32), "opencl")).numpy() == 5
try:
    oarlock.gather([1], [7])
except IndexError as error:
    assert "index[0] is 7" in str(error)
else:
    raise AssertionError("a bad index raised nothing")

older = {os.path.realpath(path) for path in os.environ["LD_PRELOAD"].split()}
loaded = set(re.findall(r"/\S*/lib(?:stdc\+\+|gcc_s)\S*", Path("/proc/self/maps").read_text()))
assert loaded == older, loaded
