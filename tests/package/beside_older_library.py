"""Uses the installed wheel in a process that has loaded the C++ library named by LD_PRELOAD."""

import os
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

older = Path(os.environ["LD_PRELOAD"]).resolve()
assert b"GLIBCXX_3.4.35" not in older.read_bytes(), "it is no older than GCC 16's"
loaded = {word for word in Path("/proc/self/maps").read_text().split() if "libstdc++" in word}
assert loaded == {str(older)}, loaded
