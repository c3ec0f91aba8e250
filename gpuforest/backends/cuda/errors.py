"""Failures after which the CPU may still do the job."""


class GpuMemoryError(MemoryError):
    """The GPU's memory ran out, as opposed to the host's."""


class CudaError(RuntimeError):
    """CUDA failed inside a library that has no class for that, such as the one that sorts."""
