"""libnvidia-ml, simulated below the Python of nvidia-ml-py, so that all of that runs as it is.

Each method has the name and the arguments of a C function, and returns its status.
"""

import ctypes
import time

import pynvml

OK = pynvml.NVML_SUCCESS


def _target(pointer):
    return pointer._obj


class Library:
    """`box` is what `simulated_box.build` describes."""

    def __init__(self, box):
        self._box, self._gpus = box, box["all"]

    def _gpu(self, handle):
        return self._gpus[ctypes.cast(handle, ctypes.c_void_p).value - 1]

    def nvmlInitWithFlags(self, flags):
        if self._box["nvml"] == "hangs":
            time.sleep(600)
        if self._box["nvml"] == "crashes":
            ctypes.string_at(0)
        return getattr(pynvml, self._box["nvml"])

    def nvmlSystemGetDriverVersion(self, buffer, size):
        buffer.value = self._box["driver"].encode()
        return OK

    def nvmlDeviceGetCount_v2(self, count):
        _target(count).value = len(self._gpus)
        return OK

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        if self._gpus[index.value]["load"] == "lost":
            return pynvml.NVML_ERROR_GPU_IS_LOST
        ctypes.c_void_p.from_buffer(_target(handle)).value = index.value + 1
        return OK

    def nvmlDeviceGetUUID(self, handle, buffer, size):
        buffer.value = f"GPU-{self._gpu(handle)['uuid']}".encode()
        return OK

    def nvmlDeviceGetCudaComputeCapability(self, handle, major, minor):
        _target(major).value = self._gpu(handle)["major"]
        _target(minor).value = self._gpu(handle)["minor"]
        return OK

    def nvmlDeviceGetComputeMode(self, handle, mode):
        _target(mode).value = getattr(pynvml, f"NVML_COMPUTEMODE_{self._box['mode']}")
        return OK

    def nvmlDeviceGetUtilizationRates(self, handle, rates):
        if not (load := self._gpu(handle)["load"]):
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        _target(rates).gpu = load[0]
        return OK

    def nvmlDeviceGetMemoryInfo(self, handle, memory):
        if not (load := self._gpu(handle)["load"]):
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        _target(memory).used, _target(memory).total = load[1] * 2**20, 2**34
        return OK


def install(box):
    pynvml.nvmlLib = Library(box)
