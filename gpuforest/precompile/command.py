"""Running the jobs on several processes, and the kernels' compiler on several threads."""

import contextlib
import io
import multiprocessing
import sys
import time
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed

import numba
from numba.core import event
from tqdm import tqdm

from gpuforest.backends import select
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.grow import compiling
from gpuforest.core import jit
from gpuforest.core.jit import cache_files, stamps
from gpuforest.core.threads import run_all
from gpuforest.precompile import boosters, finder, forests
from gpuforest.precompile.inputs import Job

_MOST_PROCESSES = 32  # More would mostly compile the same loops, each in memory of its own.
_NOT_KEPT = (
    "The compiled loops cannot be kept. Set NUMBA_CACHE_DIR to a folder that can be written and has"
    " room, here and where gpuforest is to run."
)


def every_job() -> list[Job]:
    """Return jobs that between them call every CPU loop, with every list of argument types."""
    return [
        *boosters.boosting_jobs(),  # The longest come first, so that no process is left alone.
        *forests.growing_jobs(),
        *finder.searching_jobs(),
        *forests.using_jobs(),
    ]


def compile_everything(index: int | None = None, n_jobs: int | None = None) -> None:
    """Fill the caches of the CPU's loops and of the kernels, and say what was done.

    The kernels are for GPU `index`, by default 0 if there is one. `n_jobs` counts as in the
    estimators. Exit with a message if the loops cannot be kept, or a GPU that is named or present
    cannot be used.
    """
    start, n_workers = time.monotonic(), select.count_threads(n_jobs)
    _compile_loops(every_job(), n_workers)
    reason = driver.unusable_reason(index or 0)
    if reason is None:
        _compile_kernels(index or 0, n_workers)
    elif index is not None or reason.present:
        sys.exit(f"The CPU's loops are compiled, but no kernels. {reason.message}")
    done = "loops are" if reason else f"loops and the kernels for cuda:{index or 0} are"
    print(f"The CPU's {done} compiled. That took {time.monotonic() - start:.0f} s.")
    if reason:
        print(f"No kernel was compiled. {reason.message}")


def _compile_loops(jobs: Sequence[Job], n_processes: int) -> None:
    """Run the jobs, and make sure that new processes find in the cache all that they compiled."""
    if not any(
        map(cache_files.is_writable, cache_files.candidate_folders(stamps.root_of(__name__)))
    ):
        sys.exit(_NOT_KEPT)
    if not jit.is_tested(numba.__version__):
        n_processes = 1  # Numba's own cache mixes up entries that are written at the same time.
    if sum(_run(jobs, n_processes, "Compiling CPU loops")):
        with contextlib.closing(_run(jobs, n_processes, "Checking the cache")) as have_compiled:
            if any(have_compiled):
                sys.exit(_NOT_KEPT)


def _run(jobs: Sequence[Job], n_processes: int, title: str) -> Generator[bool, None, None]:
    """Run the jobs in new processes, and yield for each as it ends whether it had to compile."""
    n_processes = min(n_processes, len(jobs), _MOST_PROCESSES)
    pool = ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"))
    try:
        with _progress_bar(title, len(jobs)) as bar:
            for future in as_completed([pool.submit(has_to_compile, job) for job in jobs]):
                yield future.result()
                bar.update()
    except BrokenExecutor:
        sys.exit(
            f"One of {n_processes} compiling processes was ended, perhaps for lack of memory. Run"
            " the command again with fewer, by --jobs. It goes on from where it was."
        )
    finally:
        pool.shutdown(cancel_futures=True)


def has_to_compile(job: Job) -> bool:
    """Run a job, and return whether Numba compiled anything for it.

    What it writes to stderr is dropped: the notice of compiling, and warnings about tiny tables.
    """
    with contextlib.redirect_stderr(io.StringIO()), event.install_recorder("numba:compile") as seen:
        job()
    return bool(seen.buffer)


def _compile_kernels(index: int, n_threads: int) -> None:
    """Compile every variant of every kernel for GPU `index`, into CuPy's cache."""
    texts = compiling.every_source()
    with _progress_bar("Compiling kernels", len(texts)) as bar:

        def compile_one(text: str) -> None:
            """Compile one source, and advance the bar."""
            driver.compile_source(index, text)
            with bar.get_lock():
                bar.update()

        run_all(compile_one, [(text,) for text in texts], min(n_threads, compiling.MOST_THREADS))


def _progress_bar(title: str, n_steps: int) -> tqdm:
    """Return a progress bar, which is drawn only now and then if it goes to a log."""
    interval = 0.1 if sys.stderr.isatty() else 10.0
    return tqdm(
        desc=title, total=n_steps, mininterval=interval, miniters=1, smoothing=0, unit="job"
    )
