"""Arrays that keep apart from the host's as CuPy's do, so that mixing the two fails here too."""

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

PROPERTIES = {"shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "strides"}
ON_DEVICE = {"real", "imag", "T", "astype", "conj", "copy", "fill", "ravel", "reshape", "view"}
ON_DEVICE |= {"swapaxes", "transpose", "all", "any", "max", "min", "mean", "sum", "take"}


def unwrapped(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("a host array cannot be used with a device array")
    if isinstance(value, list | tuple):
        return type(value)(unwrapped(each, host_allowed) for each in value)
    return value


def wrapped(value):
    """A reduction gives an array of no axes, which is still on the device."""
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    return type(value)(map(wrapped, value)) if isinstance(value, list | tuple) else value


def on_device(function):
    def call(*arguments, **options):
        options = {name: unwrapped(value) for name, value in options.items()}
        return wrapped(function(*unwrapped(arguments), **options))

    return call


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, memory):
        self.memory = memory

    def __getattr__(self, name):
        if name == "__cuda_array_interface__":
            return self.memory.__array_interface__
        if name in PROPERTIES or name in ("item", "tolist"):
            return getattr(self.memory, name)
        if name not in ON_DEVICE:
            raise AttributeError(name)
        value = getattr(self.memory, name)
        return on_device(value) if callable(value) else wrapped(value)

    def __array__(self, *arguments, **options):
        raise TypeError("a device array does not turn into a host array by itself")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return on_device(getattr(ufunc, method))(*arguments, **options)

    def __array_function__(self, function, types, arguments, options):
        return on_device(function)(*arguments, **options)

    def __getitem__(self, index):
        return wrapped(self.memory[unwrapped(index, host_allowed=True)])

    def __setitem__(self, index, values):
        self.memory[unwrapped(index, host_allowed=True)] = unwrapped(values)

    def __iter__(self):
        return map(wrapped, self.memory)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __int__(self):
        return int(self.memory)

    def __float__(self):
        return float(self.memory)

    def __complex__(self):
        return complex(self.memory)

    def get(self, out=None):
        if out is None:
            return self.memory.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        np.copyto(out, self.memory)
        return out

    def set(self, host):
        assert (host.shape, host.dtype, self.flags.c_contiguous) == (self.shape, self.dtype, True)
        np.copyto(self.memory, host)
