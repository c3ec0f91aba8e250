"""Telling a person that the wait is for the compiler: once at a terminal, and once for each cell
of a notebook. A log or a pipe is told nothing."""

import contextlib
import functools
import sys

from numba.core import event

NOTICE = "gpuforest is compiling for this machine. Later runs use a cache."


class CompilationListener(event.Listener):
    """Gives the notice when Numba starts to compile a function of this package."""

    def on_start(self, compilation: event.Event) -> None:
        """Give the notice, if it is due. It never fails, even if there is no stream to write to."""
        module = compilation.data["dispatcher"].py_func.__module__
        with contextlib.suppress(AttributeError, OSError, ValueError):
            if module.startswith("gpuforest."):
                cell = _running_cell()
                if cell is not None or sys.stderr.isatty():
                    _say_once(cell)

    def on_end(self, compilation: event.Event) -> None:
        """Do nothing: the result that follows shows that the wait is over."""


def _running_cell() -> int | None:
    """Return the number of the cell that Jupyter or Colab is running, or None outside of those."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell.execution_count if shell and hasattr(shell, "kernel") else None


@functools.cache
def _say_once(cell: int | None) -> None:
    """Print the notice, unless it has been printed for this cell."""
    print(NOTICE, file=sys.stderr, flush=True)
