"""Failures after which the CPU may still do the job."""


class GpuMemoryError(MemoryError):
    """It is the GPU's memory that is short."""


class CudaError(RuntimeError):
    """CUDA failed inside a library that has no class for that, such as the one that sorts."""
