"""Array libraries for the CUDA stand-in, whose device memory is the host's.

`Tensor` has DLPack's table of C functions, as PyTorch does. `cupy.ndarray` has a current stream and
no table. `Array` has neither, as in JAX.
"""

import ctypes
import sys
import types
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_int64, c_uint32, c_void_p
from pathlib import Path

import numpy as np

import oarlock
from oarlock._adapter import Adapter

STAND_IN = Path(oarlock.__file__).parents[2] / "tests/cuda_stand_in/cuda_stand_in.so"
CPU, CUDA = 1, 2
# A capsule borrows its name.
TENSOR_NAME, TABLE_NAME = b"dltensor_versioned", b"dlpack_exchange_api"


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Controls = structure(
    waits=CFUNCTYPE(c_int64),
    backlog=CFUNCTYPE(c_int64, c_void_p),
    bytes_in_use=CFUNCTYPE(c_int64),
    **dict.fromkeys(["limit_memory", "begin_capture", "end_capture", "replay"], c_void_p),
    create_stream=CFUNCTYPE(c_void_p),
    synchronize=CFUNCTYPE(None, c_void_p),
    **dict.fromkeys(["starts", "bound_device", "operations", "allocations"], c_void_p),
    destroy_stream=CFUNCTYPE(None, c_void_p),
)
DLTensor = structure(
    data=c_void_p,
    device=c_int32 * 2,
    ndim=c_int32,
    dtype=c_uint32,
    shape=POINTER(c_int64),
    strides=c_void_p,
    byte_offset=c_int64,
)
Deleter = CFUNCTYPE(None, c_void_p)
Managed = structure(
    version=c_uint32 * 2, context=c_void_p, deleter=Deleter, flags=c_int64, tensor=DLTensor
)
SetError = CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
Table = structure(
    version=c_uint32 * 2,
    previous=c_void_p,
    allocate=CFUNCTYPE(c_int, POINTER(DLTensor), POINTER(c_void_p), c_void_p, SetError),
    export=c_void_p,
    adopt=ctypes.PYFUNCTYPE(c_int, c_void_p, POINTER(c_void_p)),
    borrow=ctypes.PYFUNCTYPE(c_int, ctypes.py_object, POINTER(DLTensor)),
    stream=CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p)),
)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
address_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

oarlock.load_backend(STAND_IN)
gpu = Controls.in_dll(ctypes.CDLL(str(STAND_IN)), "stand_in_controls")
state = types.SimpleNamespace(
    stream=None, asked_for=[], live_blocks=0, tf32=False, cupy_stream=None
)
#: What the allocator says, once it has given `blocks_left` more blocks.
state.refusal, state.blocks_left = None, 0
# Queued work may still use a block that has been given back, so none is ever freed.
kept = []


def managed_in(capsule):
    return Managed.from_address(address_in(capsule, TENSOR_NAME))


def capsule_of(host, device):
    capsule = host.__dlpack__(max_version=(1, 0))
    managed_in(capsule).tensor.device[:] = device
    return capsule


class Array:
    def __init__(self, values, dtype=None, device=(CUDA, 0)):
        self.host, self.device = np.asarray(values, dtype), device
        kept.append(self.host)

    def __dlpack__(self, *, stream=None, max_version=None):
        state.asked_for.append(stream)
        return capsule_of(self.host, self.device)

    @classmethod
    def around(cls, capsule):
        tensor = managed_in(capsule).tensor
        array = cls([], device=tuple(tensor.device))
        tensor.device[:] = CPU, 0
        array.host = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule))
        return array

    @classmethod
    def from_dlpack(cls, source):
        array = cls.around(source.__dlpack__(max_version=(1, 0), stream=state.stream))
        assert array.device == source.__dlpack_device__()
        return array

    def __array_namespace__(self):
        return type(self)

    def tolist(self):
        gpu.synchronize(state.stream)
        return self.host.tolist()


cupy = sys.modules["cupy"] = types.ModuleType("cupy")
cupy.ndarray = type("ndarray", (Array,), {})
cupy.from_dlpack = cupy.ndarray.from_dlpack
cupy.cuda = types.SimpleNamespace(
    get_current_stream=lambda _: state.cupy_stream or types.SimpleNamespace(ptr=state.stream or 0)
)


@Deleter
def give_back(_):
    state.live_blocks -= 1


def allocate(wanted, out, context, set_error):
    state.blocks_left -= 1
    if state.refusal is not None and state.blocks_left < 0:
        set_error(context, b"MemoryError", state.refusal)
        return -1
    block = np.full(wanted[0].shape[0], 0xFF, np.uint8)
    managed = Managed(deleter=give_back, tensor=DLTensor(data=block.ctypes.data))
    kept.extend((block, managed))
    out[0] = ctypes.addressof(managed)
    state.live_blocks += 1
    return 0


def adopt(managed, out):
    tensor = Tensor.around(new_capsule(managed, TENSOR_NAME, None))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(tensor))
    out[0] = id(tensor)
    return 0


def borrow(tensor, out):
    tensor.capsule = capsule_of(tensor.host, tensor.device)
    out[0] = managed_in(tensor.capsule).tensor
    return 0


def current_stream(_, number, out):
    out[0] = state.stream if number == 0 else None
    return 0


TABLE = Table(version=(1, 3))
for name, function in {"allocate": allocate, "adopt": adopt, "borrow": borrow}.items():
    setattr(TABLE, name, dict(Table._fields_)[name](function))
TABLE.stream = dict(Table._fields_)["stream"](current_stream)


class Tensor(Array):
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(TABLE), TABLE_NAME, None)
    _oarlock_adapter = Adapter(Array.from_dlpack)


Tensor._oarlock_adapter.array_type = Tensor
Tensor._oarlock_adapter.allows_tf32 = lambda: state.tf32
