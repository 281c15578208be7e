"""Threads, devices and memory."""

import os

from oarlock import _native

__all__ = [
    "blas_fallbacks",
    "check_errors",
    "devices",
    "empty_cache",
    "load_backend",
    "num_threads",
    "set_num_threads",
    "set_simd_target",
    "simd_targets",
]


def set_num_threads(count: int) -> None:
    """Sets the number of CPU threads, from 1 to 1,024. No result depends on it.

    Until it is set, calls on PyTorch tensors use PyTorch's count, and others every allowed core.
    """
    _native.set_num_threads(count)


def num_threads() -> int:
    """The most CPU threads that a call uses."""
    return _native.num_threads()


def devices() -> list[str]:
    """The names of the devices that the shipped and the loaded back ends have.

    >>> oarlock.devices()[0]
    'cpu'
    """
    return _native.devices()


def load_backend(path: str | os.PathLike[str]) -> list[str]:
    """Loads a plug-in for the life of the process, and returns the names of its devices.

    A string must name a folder, as "./libnpu.so" does: nothing is searched. Raises `ValueError`
    for a file that is missing, is not a back end, or has another major version.
    """
    # pathlib drops a leading "./", so it is put back for a path object.
    folder = b"." if isinstance(path, os.PathLike) else b""
    return _native.load_backend(os.path.join(folder, os.fsencode(path)))


def blas_fallbacks() -> int:
    """How many matrix products ran on a slower kernel, as cuBLASLt was missing or refused them."""
    return _native.blas_fallbacks()


def check_errors() -> None:
    """Waits for every device, and raises any deferred error. The CPU defers none.

    On a GPU, that is for the default stream and for the current one of each framework.
    """
    _native.check_errors()


def empty_cache() -> None:
    """Returns cached free memory to the system."""
    _native.empty_cache()


def simd_targets() -> list[str]:
    """The instruction sets that both this build and this CPU have. The first is the default."""
    return _native.simd_targets()


def set_simd_target(name: str) -> None:
    """Chooses one of `simd_targets()` for the process. No call may be running."""
    _native.set_simd_target(name)
