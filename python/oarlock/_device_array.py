"""Arrays on the devices of plug-ins, which no framework can hold."""

from typing import Any, ClassVar, NoReturn

from oarlock import _native
from oarlock._adapter import NUMPY, Adapter
from oarlock._types import ArrayLike


class DeviceArray:
    """An array on a device other than the CPU, made by `to_device`.

    Every operator takes these and returns one. It records no gradient.
    """

    _oarlock_adapter: ClassVar[Adapter]
    _source: _native.DLPackSource

    def __init__(self, *_: Any) -> None:
        raise TypeError("a DeviceArray is made by oarlock.to_device")

    @property
    def device(self) -> str:
        return self._source.device

    @property
    def dtype(self) -> str:
        """The name of the type, such as "float32"."""
        return self._source.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._source.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numpy(self) -> Any:
        """Waits for the device, and returns a copy."""
        return to_device(self, "cpu")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"the array is on {self.device}; its numpy() makes a copy on the CPU")

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on {self.device}>"


def _wrap(source: _native.DLPackSource) -> DeviceArray:
    array = object.__new__(DeviceArray)
    array._source = source
    return array


class _DeviceAdapter(Adapter):
    takes_numpy_indices = False  # these move only by `to_device`
    current_stream = staticmethod(lambda _: None)

    def exportable(self, array: Any) -> Any:
        return array._source


_DEVICE = DeviceArray._oarlock_adapter = _DeviceAdapter(_wrap)


def adapter_on(device: Any, adapter: Adapter) -> Adapter:
    """The adapter that a plan has after a move to `device`."""
    if str(device) == "cpu":
        return NUMPY if adapter.current_stream is not None else adapter  # it has only device arrays
    return adapter if str(device).startswith("cuda") and adapter is not NUMPY else _DEVICE


def to_device(x: ArrayLike, device: str) -> Any:
    """A copy of `x` on one of `devices()`: a `DeviceArray`, or on the CPU a NumPy array.

    >>> oarlock.to_device([1, 2], "cpu")
    array([1, 2])
    """
    if not isinstance(device, str):
        raise TypeError(f"to_device: device must be a name such as 'opencl:0', not {device!r}")
    copy = _native.to_device(x, device)
    return _wrap(copy) if isinstance(copy, _native.DLPackSource) else copy
