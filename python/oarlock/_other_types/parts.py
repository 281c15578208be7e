"""Arrays of a type that no kernel has, as views of types that the kernels do have.

A complex array is its real and its imaginary part. Any other is its bits, as signed integers: a
uint32 or a float8 is one such part, and NumPy's 12-byte string is three int32 parts.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import _native
from oarlock._adapter import NUMPY, Adapter, dtype_name, is_tensor_of
from oarlock._constants import needs_gradient, require_constant

_KERNEL_TYPES = set(_native.promotion_ranks)
PART_TYPES = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
# DLPack's codes for a device and for types.
_CPU = 1
_INT, _UINT, _COMPLEX, _FIRST_FLOAT8, _LAST_FLOAT8 = 0, 1, 5, 7, 14


class Parts(ABC):
    """Splits arrays with the framework and type of `model` into parts, and joins the results."""

    #: Sums and their gradients can be taken part by part. Bits can only be moved.
    is_complex = False
    #: Set for a sum into another complex type, whose precision the native call then checks.
    changes_precision = False

    def __init__(self, model: Any) -> None:
        self.adapter: Any = _native.adapter_of(model)
        self.model = model

    @abstractmethod
    def views(self, array: Any) -> Sequence[Any]:
        """The parts, in the array's own memory."""

    @abstractmethod
    def join(self, parts: Sequence[Any]) -> Any: ...

    @abstractmethod
    def _numbers(self, value: Any) -> Sequence[Any]:
        """The parts of a number or a list, as NumPy arrays."""

    def type_of(self, array: Any) -> str:
        return dtype_name(array.dtype)

    def _read(self, array: Any) -> Sequence[Any]:
        return self.views(array)

    def _require_like_model(self, name: str, argument: str, array: Any) -> None:
        if _native.adapter_of(array) is not self.adapter:
            raise TypeError(f"{name}: the arrays must come from one framework, unlike {argument}")
        given, wanted = self.type_of(array), self.type_of(self.model)
        if given != wanted and not (self.changes_precision and given in PART_TYPES):
            raise TypeError(f"{name}: {argument} is {given}, but the data is {wanted}")

    def split(self, name: str, argument: str, value: Any) -> Sequence[Any]:
        """The parts of an input, which may also be a number or a list."""
        if _native.adapter_of(value) is None:
            return self.split_numbers(name, argument, value)
        self._require_like_model(name, argument, value)
        return self._read(value)

    def split_numbers(self, name: str, argument: str, value: Any) -> Sequence[Any]:
        require_constant(name, argument, value)
        if _native.adapter_of(value) not in (None, NUMPY):
            value = value.item()
        if value is None:
            raise TypeError(f"{name}: {argument} must not be None")
        try:
            return [part.tolist() for part in self._numbers(value)]
        except (ValueError, OverflowError) as error:
            kind = self.type_of(self.model)
            raise ValueError(f"{name}: {argument} has a value that {kind} cannot hold") from error

    def split_out(self, name: str, argument: str, out: Any) -> Sequence[Any]:
        self._require_like_model(name, argument, out)
        return self.views(out)

    def finish(self, computed: Sequence[Any], out: Any) -> Any:
        """The result, given its parts. If there is an `out`, they are views of that."""
        if out is None:
            return self.join(computed)
        self.adapter.mark_written(out)
        return out

    def is_nonzero(self, array: Any) -> Any:
        """Of a complex array."""
        real, imaginary = self._read(array)
        return (real != 0) | (imaginary != 0)


class Complex(Parts):
    """Each framework differentiates its own split and join."""

    is_complex = True

    def _numbers(self, value: Any) -> Sequence[Any]:
        numbers = np.asarray(value, np.complex128)
        return numbers.real, numbers.imag


class _NumpyComplex(Complex):
    def views(self, array: Any) -> Sequence[Any]:
        return np.asarray(array).real, np.asarray(array).imag

    def join(self, parts: Sequence[Any]) -> Any:
        result = np.empty(parts[0].shape, f"c{2 * parts[0].itemsize}")
        result.real, result.imag = parts
        return result


class _TorchComplex(Complex):
    def views(self, array: Any) -> Sequence[Any]:
        return array.real, array.imag

    def _read(self, array: Any) -> Sequence[Any]:
        return sys.modules["torch"].view_as_real(array.resolve_conj()).unbind(-1)

    def join(self, parts: Sequence[Any]) -> Any:
        return sys.modules["torch"].complex(*parts)


class _PaddleComplex(Complex):
    def views(self, array: Any) -> Sequence[Any]:
        return array.real(), array.imag()

    def join(self, parts: Sequence[Any]) -> Any:
        return sys.modules["paddle"].complex(*parts)


def _exactly(value: Any, dtype: np.dtype[Any]) -> Any:
    """NumPy would truncate a fraction, and some releases wrap a negative number around."""
    numbers = np.asarray(value, object)
    if not all(0 <= number <= np.iinfo(dtype).max and number % 1 == 0 for number in numbers.flat):
        raise ValueError(f"not a {dtype}")
    return numbers.astype(dtype)


class _NumpyBits(Parts):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.dtype = model.dtype.newbyteorder("=")
        width = next(width for width in (8, 4, 2, 1) if self.dtype.itemsize % width == 0)
        self.count = self.dtype.itemsize // width
        self.words = np.dtype([("words", f"i{width}", (self.count,))])

    def type_of(self, array: Any) -> str:
        return str(array.dtype.newbyteorder("="))

    def views(self, array: Any) -> Sequence[Any]:
        # A copy with its bytes swapped is read-only, so that using it as `out` raises.
        if array.dtype != self.dtype:
            array = array.astype(self.dtype)
            array.flags.writeable = False
        words = np.asarray(array).view(self.words)["words"]
        return [words[..., i] for i in range(self.count)]

    def join(self, parts: Sequence[Any]) -> Any:
        if self.count == 1:
            return parts[0].view(self.dtype)
        return np.stack(parts, -1).view(self.dtype)[..., 0]

    def _numbers(self, value: Any) -> Sequence[Any]:
        convert = _exactly if self.dtype.kind == "u" else np.asarray
        return self.views(convert(value, self.dtype))


def _unsigned_bits(value: Any, size: int) -> Sequence[Any]:
    return [_exactly(value, np.dtype(f"u{size}")).view(f"i{size}")]


class _TorchBits(Parts):
    def views(self, array: Any) -> Sequence[Any]:
        return [array.view(getattr(sys.modules["torch"], f"int{8 * array.dtype.itemsize}"))]

    def join(self, parts: Sequence[Any]) -> Any:
        return parts[0].view(self.model.dtype)

    def _numbers(self, value: Any) -> Sequence[Any]:
        torch, dtype = sys.modules["torch"], self.model.dtype
        if not self.type_of(self.model).startswith("float8"):
            return _unsigned_bits(value, dtype.itemsize)
        with self.adapter.without_modes():  # a tracer's tensor has no values
            numbers = torch.tensor(value, dtype=torch.float64, device="cpu")
            return [np.array(numbers.to(dtype).view(torch.int8).tolist())]


class _PaddleFloat8(Parts):
    def views(self, array: Any) -> Sequence[Any]:
        return [array.view("int8")]

    def join(self, parts: Sequence[Any]) -> Any:
        return parts[0].view(self.model.dtype)

    def _numbers(self, value: Any) -> Sequence[Any]:
        numbers = sys.modules["paddle"].to_tensor(value, "float32").astype(self.model.dtype)
        return [numbers.view("int8").numpy()]


class _Relabelled:
    """Exports an array's memory under another of DLPack's type codes."""

    def __init__(self, array: Any, code: int) -> None:
        self.array, self.code = array, code

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.array.__dlpack__(**options)
        _native.set_capsule_type_code(capsule, self.code)
        return capsule


def _dlpack_type(array: Any) -> tuple[int, int]:
    """The code and the number of bits."""
    adapter: Any = _native.adapter_of(array)
    exportable = adapter.exportable(array)
    try:
        capsule = exportable.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before version 1.0
        capsule = exportable.__dlpack__()
    return _native.capsule_type(capsule)


class _DLPackBits(Parts):
    """For the unsigned integers and the float8 of a library that is known only through DLPack."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.code, self.bits = _dlpack_type(model)

    def type_of(self, array: Any) -> str:
        if hasattr(array, "dtype"):
            return dtype_name(array.dtype)
        return "DLPack's type {} of {} bits".format(*_dlpack_type(array))

    def views(self, array: Any) -> Sequence[Any]:
        return [self.adapter.from_dlpack(_Relabelled(array, _INT))]

    def join(self, parts: Sequence[Any]) -> Any:
        return self.adapter.from_dlpack(_Relabelled(parts[0], self.code))

    def _numbers(self, value: Any) -> Sequence[Any]:
        if self.code == _UINT:
            return _unsigned_bits(value, self.bits // 8)
        return [np.asarray(value, self.model.dtype).view(np.int8)]


class _Widened(Parts):
    """Bits have no gradient, so a float8 that needs one moves as float32, which is exact."""

    def _cast(self, array: Any, dtype: Any) -> Any:
        return array.to(dtype) if is_tensor_of("torch", array) else array.astype(dtype)

    def views(self, array: Any) -> Sequence[Any]:
        raise ValueError("oarlock: out cannot be used while a gradient is being recorded")

    def _read(self, array: Any) -> Sequence[Any]:
        is_torch = is_tensor_of("torch", array)
        return [self._cast(array, sys.modules["torch"].float32 if is_torch else "float32")]

    def join(self, parts: Sequence[Any]) -> Any:
        return self._cast(parts[0], self.model.dtype)

    def _numbers(self, value: Any) -> Sequence[Any]:
        return [np.asarray(value, np.float64)]


def needs_numpy(x: Any) -> bool:
    """Whether `x` is in main memory, and only NumPy can view its parts.

    DLPack has no view of a complex part, and Paddle none of unsigned integers as signed ones.
    """
    if _native.adapter_of(x) in (None, NUMPY) or is_tensor_of("torch", x):
        return False
    if hasattr(x, "_oarlock_adapter") or x.__dlpack_device__()[0] != _CPU:
        return False
    code, bits = _dlpack_type(x)
    return (code == _UINT and bits > 8) if is_tensor_of("paddle", x) else code == _COMPLEX


def as_numpy(value: Any, adapter: Adapter) -> Any:
    """A view of an array of that framework. Anything else is left for the call to check."""
    if _native.adapter_of(value) is not adapter or needs_gradient(value):
        return value
    return np.from_dlpack(adapter.exportable(value))


def parts_for(x: Any, *others: Any) -> Parts | None:
    """None if the kernels have the type of `x`, or it has no fixed width. `others` are operands."""
    if isinstance(x, np.ndarray):
        if x.dtype.name in _KERNEL_TYPES or x.dtype.hasobject or x.dtype.itemsize == 0:
            return None
        return _NumpyComplex(x) if x.dtype.char in "FD" else _NumpyBits(x)
    if _native.adapter_of(x) is None or hasattr(x, "_oarlock_adapter"):
        return None
    is_torch = is_tensor_of("torch", x)
    if is_torch or is_tensor_of("paddle", x):
        name = dtype_name(x.dtype)
        if name.startswith("complex"):
            return _TorchComplex(x) if is_torch else _PaddleComplex(x)
        if name.startswith("float8"):
            if any(map(needs_gradient, (x, *others))):
                return _Widened(x)
            return _TorchBits(x) if is_torch else _PaddleFloat8(x)
        has_bits = is_torch and not (name in _KERNEL_TYPES or x.is_quantized or needs_gradient(x))
        return _TorchBits(x) if has_bits else None
    code, bits = _dlpack_type(x)
    is_bits = (code == _UINT and bits in (16, 32, 64)) or _FIRST_FLOAT8 <= code <= _LAST_FLOAT8
    return _DLPackBits(x) if is_bits else None
