"""The CUDA back end: the sources in kernels/, compiled and launched through CuPy."""
