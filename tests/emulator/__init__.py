"""Runs the unchanged CUDA sources on the host, behind the interface of `driver`.

It proves logic, never speed. Tests get it from the `emulator`, `cuda` and `device` fixtures.
"""

from tests.emulator.machine import Emulator, KernelError

__all__ = ["Emulator", "KernelError"]
