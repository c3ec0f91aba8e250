"""What PyInstaller must know to freeze a program that uses gpuforest. An entry point leads it here.

It may import `backends.cuda.runtime`.
"""

import os


def hook_folders() -> list[str]:
    """Return the folders in which PyInstaller finds this package's hook."""
    return [os.path.dirname(__file__)]
