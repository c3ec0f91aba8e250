"""How CUDA 12 selects a GPU, for tests of the code that the emulator otherwise replaces."""

import threading

_OUT_OF_MEMORY = 2


class CudaFailure(RuntimeError):
    def __init__(self, status):
        self.status = status


class Runtime:
    """Each thread has a current GPU, at first number 0. Selecting one starts a context there, which
    is entered in `contexts`, or fails if that GPU is in `full`."""

    def __init__(self, architecture):
        self.architecture, self.contexts, self.full = architecture, set(), set()
        self._thread = threading.local()

    def get_device(self):
        return getattr(self._thread, "index", 0)

    def set_device(self, index):
        if index in self.full:
            raise CudaFailure(_OUT_OF_MEMORY)
        self.contexts.add(index)
        self._thread.index = index

    def current_context(self):
        """A handle, which is 0 until this thread has selected a GPU."""
        return getattr(self._thread, "index", -1) + 1

    def device(self, index):
        return Device(self, index)


class Device:
    """Stands in for cupy.cuda.Device, whose block ends by selecting the earlier GPU."""

    def __init__(self, runtime, index):
        self._runtime, self._index = runtime, index

    @property
    def compute_capability(self):
        with self:
            return self._runtime.architecture

    def __enter__(self):
        self._earlier = self._runtime.get_device()
        self._runtime.set_device(self._index)

    def __exit__(self, *_):
        self._runtime.set_device(self._earlier)
