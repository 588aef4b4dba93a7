"""Devices and streams, through the CUDA driver API."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from fastada.backends.cuda.libraries import DEFAULT_STREAM, Library, current_streams
from fastada.backends.cuda.package import api


def check(returned: tuple[Any, ...]) -> Any:
    """Return the result of a driver call, or raise its error."""
    if error := returned[0]:
        if error == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError("the GPU is out of memory")
        raise RuntimeError(f"the CUDA driver reports {error.name}")
    return returned[-1]


class Device:
    """A GPU. Entered, it is the current one, with the context that torch and CuPy use too.

    Memory comes from the pool of `library`, if there is one. That does not affect equality.
    """

    def __init__(self, ordinal: int, library: Library | None) -> None:
        self.ordinal, self.library = ordinal, library
        self._handle = check(api.cuDeviceGet(ordinal))
        self._context = check(api.cuDevicePrimaryCtxRetain(self._handle))
        self.capability = (
            self._attribute("COMPUTE_CAPABILITY_MAJOR"),
            self._attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.processors = self._attribute("MULTIPROCESSOR_COUNT")

    def __enter__(self) -> None:
        check(api.cuCtxPushCurrent(self._context))

    def __exit__(self, *exception: object) -> None:
        check(api.cuCtxPopCurrent())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.ordinal == other.ordinal

    def __hash__(self) -> int:
        return self.ordinal

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}"

    def __reduce__(self) -> Any:
        raise TypeError("state on a GPU cannot be pickled or copied: its addresses would go stale")

    def synchronize(self, stream: int | None = None) -> None:
        """Wait for the work on `stream`, or on all streams."""
        with self:
            check(api.cuCtxSynchronize() if stream is None else api.cuStreamSynchronize(stream))

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` is being recorded in a graph, rather than run."""
        if stream == DEFAULT_STREAM:
            return False
        with self:
            return bool(check(api.cuStreamIsCapturing(stream)))

    def sees_capture(self) -> bool:
        """Whether torch or CuPy is recording a graph in this thread. The driver cannot be asked."""
        return any(map(self.is_capturing, current_streams(self.ordinal)))

    def require_one_capture(self, streams: set[int]) -> None:
        """Raise if a graph is being recorded, but would miss work on one of `streams`."""
        known = streams | current_streams(self.ordinal)
        if len(known) == 1:
            return
        recording = set(filter(self.is_capturing, known))
        if recording and not streams <= recording:
            raise RuntimeError(
                "a CUDA graph is being captured, but not on the current stream of every "
                "parameter and gradient, so its replays would miss this step; capture "
                "with the library that holds the arrays"
            )

    def order(self, earlier: int, later: int) -> None:
        """Make one stream wait for the work now on another. The host does not wait."""
        with self:
            event = check(api.cuEventCreate(int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
            try:
                check(api.cuEventRecord(event, earlier))
                check(api.cuStreamWaitEvent(later, event, 0))
            finally:
                check(api.cuEventDestroy(event))

    @contextmanager
    def own_stream(self) -> Iterator[int]:
        """Yield a new stream, which waits for no other."""
        with self:
            stream = check(api.cuStreamCreate(int(api.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        try:
            yield int(stream)
        finally:
            with self:
                check(api.cuStreamDestroy(stream))

    @contextmanager
    def joined(self, stream: int, others: Collection[int]) -> Iterator[None]:
        """Place the block's work on `stream` in the order of each of the `others` too."""
        others = set(others) - {stream}
        for other in others:
            self.order(other, stream)
        try:
            yield
        finally:
            for other in others:
                self.order(stream, other)

    @contextmanager
    def beside_capture(self) -> Iterator[None]:
        """Enter the device and allow allocations, which would break a graph's capture."""
        relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self:
            mode = check(api.cuThreadExchangeStreamCaptureMode(relaxed))
            try:
                yield
            finally:
                check(api.cuThreadExchangeStreamCaptureMode(mode))

    def _attribute(self, name: str) -> int:
        attribute = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return check(api.cuDeviceGetAttribute(attribute, self._handle))


def device_named(name: object = "cuda", library: Library | None = None) -> Device:
    """Return a GPU by a name like "cuda:1". Plain "cuda" is this thread's current one."""
    _device_count()
    if ordinal := str(name).partition(":")[2]:
        return _device(int(ordinal), library)
    current = check(api.cuCtxGetDevice()) if int(check(api.cuCtxGetCurrent())) else 0
    return _device(int(current), library)


def device_holding(address: int, library: Library | None) -> Device:
    """Return the GPU whose memory this is. An empty array's address, 0, is anywhere."""
    if not address:
        return device_named(library=library)
    _device_count()
    ordinal = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return _device(int(check(api.cuPointerGetAttribute(ordinal, address))), library)


@cache
def _device(ordinal: int, library: Library | None) -> Device:
    if ordinal >= _device_count():
        raise ValueError(f"there is no cuda:{ordinal}; the number of GPUs is {_device_count()}")
    return Device(ordinal, library)


@cache
def _device_count() -> int:
    try:
        check(api.cuInit(0))
    except RuntimeError as error:
        raise RuntimeError(
            f"fastada found no usable NVIDIA GPU and driver; check with nvidia-smi ({error})"
        ) from error
    return check(api.cuDeviceGetCount())
