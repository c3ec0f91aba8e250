"""PyInstaller's hook. It finds the modules by their imports, but not the kernels' sources."""

import os

from gpuforest.backends.cuda.runtime import sources

datas = [(str(sources.directory()), os.path.join("gpuforest", "kernels"))]
