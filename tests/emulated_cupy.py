"""As much of CuPy as the GPU's engine uses, on NumPy and g++, so that its very source is tested without a GPU."""

import contextlib
import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

LAUNCHER = """extern "C" bool launch(void (*kernel)(Arguments), Arguments* arguments, int blocks, int x, int y) {
    return emulate(kernel, arguments, blocks, x, y);
}"""


class Array(np.ndarray):
    @property
    def data(self):
        assert self.flags.c_contiguous
        return SimpleNamespace(ptr=self.ctypes.data)

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        self[...] = values


def asarray(values):
    return np.array(values).view(Array)


def zeros(shape, dtype):
    return np.zeros(shape, dtype).view(Array)


def empty(shape, dtype):
    return np.full(shape, np.nan, dtype).view(Array)


asnumpy = np.array


class RawModule:
    def __init__(self, code, options):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-std=c++20", "-ffp-contract=off", "-fno-gnu-unique", "-shared", "-fPIC", "-pipe"]
            header = Path(__file__).parent / "gpu/emulator.h"
            command = ["g++", *flags, "-include", header, "-x", "c++", "-", "-o", f"{folder}/kernels.so"]
            subprocess.run(command, input=code + LAUNCHER, text=True, check=True)
            self._library = ctypes.CDLL(f"{folder}/kernels.so")
        self._library.launch.restype = ctypes.c_bool

    def get_function(self, name):
        return functools.partial(self._launch, self._library[name])

    def _launch(self, kernel, blocks, threads, arguments):
        assert self._library.launch(kernel, arguments[0].ctypes, *map(int, blocks + threads))


class Device(contextlib.nullcontext):
    mem_info = (2**33, 2**33)

    def __init__(self, index):
        super().__init__()
        self.id = index


cuda = SimpleNamespace(
    Device=Device,
    MemoryPool=lambda: SimpleNamespace(malloc=None),
    using_allocator=contextlib.nullcontext,
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, CUDARuntimeError=RuntimeError),
)
