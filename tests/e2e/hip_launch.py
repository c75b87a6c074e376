"""Runs one kernel through the HIP runtime. It reads the arguments of `launch` as a pickle, and writes its result so."""

import ctypes
import os
import pickle
import sys
from ctypes import byref, c_size_t, c_void_p


def launch(image, kernel, blocks, threads, buffers):
    """Each buffer is its bytes, or a size to leave uninitialised. Gives the bytes of the first, afterwards."""
    hip = ctypes.CDLL(os.environ["HERON_GPU_LIBRARY"])

    def call(name, *arguments):
        assert getattr(hip, f"hip{name}")(*arguments) == 0, name

    module, function, pointers = c_void_p(), c_void_p(), [c_void_p() for _ in buffers]
    call("ModuleLoadData", byref(module), image)
    call("ModuleGetFunction", byref(function), module, kernel.encode())
    sizes = [buffer if isinstance(buffer, int) else len(buffer) for buffer in buffers]
    for pointer, size, buffer in zip(pointers, sizes, buffers, strict=True):
        call("Malloc", byref(pointer), c_size_t(size))
        if isinstance(buffer, bytes):
            call("MemcpyHtoD", pointer, buffer, c_size_t(size))
    parameters = (c_void_p * len(pointers))(*map(ctypes.addressof, pointers))
    call("ModuleLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, None, parameters, None)
    result = ctypes.create_string_buffer(sizes[0])
    call("MemcpyDtoH", result, pointers[0], c_size_t(sizes[0]))
    return result.raw


if __name__ == "__main__":
    pickle.dump(launch(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
