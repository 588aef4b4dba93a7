"""The part of `cuda.bindings.driver` that the back end calls, with host memory behind it.

It is as unhelpful as a real one may be. Work waits on its stream until something forces it,
so a missing dependency gives a wrong answer; fresh and freed memory hold NaN; and a call
without a context, on a destroyed stream, or that would break a graph's capture, fails.
"""

import ctypes
import gc
import mmap
import threading
from collections import defaultdict, deque
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum
from functools import partial
from types import SimpleNamespace

import numpy as np

CAPABILITY = (9, 0)
POISONED = 2**26  # Larger blocks stay untouched, and so take no memory.


def poison(memory):
    if memory.size <= POISONED:
        memory[:] = 0xFF


@contextmanager
def _no_collection():
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.mode = [], 0


class Driver:
    CUresult = IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2})
    CUevent_flags = SimpleNamespace(CU_EVENT_DISABLE_TIMING=2)
    CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=1)
    CUstreamCaptureMode = SimpleNamespace(CU_STREAM_CAPTURE_MODE_RELAXED=2)
    CUpointer_attribute = SimpleNamespace(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL=9)
    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT=16,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=76,
    )

    def __init__(self):
        self.programs, self.ptx = {}, []
        self.launches = self.waits = 0
        #: If set, only this many of a grid's last blocks run.
        self.last_blocks = None
        self.blocks, self.capacity = {}, 2**36
        self.destroyed = set()
        self._thread, self._running = _Thread(), threading.RLock()
        self._queues, self._graphs, self._events = defaultdict(deque), {}, {}
        self._modules, self._handles = [], iter(range(1000, 2**31))

    def checked_against(self, real):
        """Return this driver with the real one's constants, and its checks of argument types."""

        looking = threading.Lock()

        def checked(name, *arguments):
            # Having read the arguments, it looks for libcuda, under a lock. A finalizer that
            # called it again meanwhile would wait for ever.
            if looking.acquire(blocking=False):
                with ExitStack() as stack, suppress(RuntimeError):
                    stack.callback(looking.release)
                    getattr(real, name)(*arguments)
            return getattr(self, name)(*arguments)

        names = [name for name in dir(self) if name.startswith("cu") and hasattr(real, name)]
        constants = {name: getattr(real, name) for name in dir(self) if name.startswith("CU")}
        vars(self).update(constants)
        return SimpleNamespace(**constants, **{name: partial(checked, name) for name in names})

    def ptx_of(self, function):
        return self._modules[function - 1][0].ptx

    # What a user's own library would do.

    def ordinal(self):
        assert self._thread.contexts, "there is no current context"
        return self._thread.contexts[-1] - 100

    def reserve(self, size, ordinal):
        # The flag is Linux's MAP_NORESERVE.
        memory = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | 0x4000), np.uint8)
        poison(memory)
        self.blocks[memory.ctypes.data] = memory, ordinal
        return memory

    def unreserve(self, memory):
        """Its pages last until the work now queued has run, but force none to run."""
        del self.blocks[memory.ctypes.data]
        for queue in list(self._queues.values()):
            if queue:
                queue.append(lambda: memory)

    def reuse(self, stream, work):
        """Do `work` as soon as its stream allows."""
        self._queues[stream].append(work) if self._queues[stream] else work()

    def new_stream(self):
        return next(self._handles)

    def enqueue(self, stream, work):
        assert stream not in self.destroyed, "the stream has been destroyed"
        self._graphs.get(stream, self._queues[stream or 1]).append(work)

    @contextmanager
    def capture(self, stream):
        """Record the work on `stream`. Yield a function that queues it again."""
        self._graphs[stream] = graph = []
        try:
            yield lambda target=stream: self._queues[target].extend(graph)
        finally:
            del self._graphs[stream]

    def finish(self, stream=None):
        for queue in [self._queues[stream or 1]] if stream else list(self._queues.values()):
            # The simulator can run only one kernel at a time, so its threads must release nothing.
            with self._running, _no_collection():
                while queue:
                    queue.popleft()()

    # Devices and contexts.

    def cuInit(self, flags):
        return (0,)

    def cuDeviceGetCount(self):
        return 0, 2

    def cuDeviceGet(self, ordinal):
        return 0, ordinal

    def cuDeviceGetAttribute(self, attribute, device):
        return 0, {16: 3, 75: CAPABILITY[0], 76: CAPABILITY[1]}[attribute]

    def cuDevicePrimaryCtxRetain(self, device):
        return 0, 100 + device

    def cuCtxPushCurrent(self, context):
        self._thread.contexts.append(context)
        return (0,)

    def cuCtxPopCurrent(self):
        return 0, self._thread.contexts.pop()

    def cuCtxGetCurrent(self):
        return 0, self._thread.contexts[-1] if self._thread.contexts else 0

    def cuCtxGetDevice(self):
        return 0, self.ordinal()

    def cuCtxSynchronize(self):
        assert not self._graphs, "a wait for the device breaks a capture"
        return self.cuStreamSynchronize(None)

    # Memory.

    def cuMemAlloc(self, size):
        self._require_relaxed()
        assert size > 0
        if size > self.capacity:
            return self.CUresult.CUDA_ERROR_OUT_OF_MEMORY, 0
        return 0, self.reserve(size, self.ordinal()).ctypes.data

    def cuMemFree(self, address):
        self._require_relaxed()
        memory, _ = self.blocks[address]
        poison(memory)  # It need not wait for the work that is queued.
        self.unreserve(memory)
        return (0,)

    def cuMemAllocHost(self, size):
        self._require_relaxed()
        return 0, self.reserve(size, self.ordinal()).ctypes.data

    cuMemFreeHost = cuMemFree

    def cuPointerGetAttribute(self, attribute, address):
        assert attribute == 9
        return 0, self._owner(address, 0)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        assert self._owner(target, size) == self.ordinal() and stream not in self._graphs
        self.enqueue(stream, partial(ctypes.memmove, target, ctypes.string_at(source, size), size))
        return (0,)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        assert self._owner(source, size) == self.ordinal() and stream not in self._graphs
        self.enqueue(stream, partial(ctypes.memmove, target, source, size))
        return (0,)

    # Streams, events and graphs.

    def cuStreamCreate(self, flags):
        self.ordinal()
        return 0, self.new_stream()

    def cuStreamDestroy(self, stream):
        self.ordinal()
        self.destroyed.add(stream)
        return (0,)

    def cuStreamSynchronize(self, stream):
        self.ordinal()
        assert stream not in self.destroyed, "the stream has been destroyed"
        assert stream not in self._graphs, "a wait for its stream breaks a capture"
        self.waits += 1
        self.finish(stream)
        return (0,)

    def cuStreamIsCapturing(self, stream):
        self.ordinal()
        return 0, int(stream in self._graphs)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        before, self._thread.mode = self._thread.mode, mode
        return 0, type(mode)(before)

    def cuEventCreate(self, flags):
        self.ordinal()
        return 0, next(self._handles)

    def cuEventRecord(self, event, stream):
        reached = []
        self.enqueue(stream, partial(reached.append, True))
        self._events[event] = stream, reached
        return (0,)

    def cuStreamWaitEvent(self, stream, event, flags):
        other, reached = self._events[event]
        assert not self._graphs.keys() & {stream, other}, "a capture cannot span these streams"

        def wait():
            while not reached:
                self._queues[other].popleft()()

        self.enqueue(stream, wait)
        return (0,)

    def cuEventDestroy(self, event):
        del self._events[event]
        return (0,)

    # Kernels.

    def cuModuleLoadData(self, code):
        self._require_relaxed()
        self._modules.append((self.programs[code], self.ordinal()))
        return 0, len(self._modules)

    def cuModuleGetFunction(self, module, name):
        assert name.decode() == self._modules[module - 1][0].name
        return 0, module

    def cuLaunchKernel(self, function, blocks, gy, gz, threads, by, bz, shared, stream, args, more):
        program, device = self._modules[function - 1]
        assert device == self.ordinal() and 0 < blocks < 2**31 and 0 < threads <= 1024
        assert (gy, gz, by, bz, shared, more) == (1, 1, 1, 1, 0, 0)
        pointers = (ctypes.c_void_p * program.parameters).from_address(args)
        words = b"".join(ctypes.string_at(pointer, 8) for pointer in pointers)
        first = max(blocks - (self.last_blocks or blocks), 0)
        self.enqueue(stream, partial(program.run, words, first, blocks, threads))
        self.launches += 1
        return (0,)

    def _require_relaxed(self):
        self.ordinal()
        assert self._thread.mode == 2 or not self._graphs, "this call breaks a capture"

    def _owner(self, address, size):
        for start, (memory, device) in self.blocks.copy().items():
            if start <= address and address + max(size, 1) <= start + memory.size:
                return device
        raise AssertionError(f"{size} bytes at {address:#x} are not in an allocation")
