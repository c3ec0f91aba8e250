"""Compiling the kernels that a job is about to launch, on several threads.

A launch compiles its own source if that has not been done, so nothing here changes a result. NVRTC
takes separate programs on separate threads, CuPy releases the GIL while it runs, and CuPy's cache
on disk is written by renaming.
"""

import contextlib
from collections.abc import Iterable, Iterator

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.grow.generic import generic_defines
from gpuforest.backends.cuda.runtime import gpu, layout, sources
from gpuforest.backends.cuda.runtime.layout import CHUNK, SearchVariant
from gpuforest.backends.growth import Plan
from gpuforest.core.constants import SMALL_NODE
from gpuforest.core.threads import run_all

Kernel = tuple[str, dict[str, int]]  # A name, and the defines of its variant.

MOST_THREADS = 16  # Each compiler takes memory of its own.


def every_source() -> list[str]:
    """Return the source of every variant of every file of kernels, the longest first."""
    files = [file for file in sources.files() if file.endswith(".cu")]
    texts = [sources.assemble(file, each) for file in files for each in sources.variants(file)]
    return sorted(texts, key=len, reverse=True)


def compile_everything(index: int, n_threads: int) -> None:
    """Compile every variant of every kernel for GPU `index`, if there are several threads."""
    _compile_all(index, every_source(), n_threads)


def compile_for_growth(
    index: int, plan: Plan, search: SearchVariant, is_double: int, n_threads: int
) -> None:
    """Compile the kernels that will grow trees by this plan, if there are several threads."""
    compile_kernels(index, _kernels_of_growth(plan, search, is_double), n_threads)


def compile_kernels(index: int, kernels: Iterable[Kernel], n_threads: int) -> None:
    """Compile the files that define these kernels, if there are several threads."""
    texts = (gpu.prepare(name, frozenset(defines.items()))[0] for name, defines in kernels)
    _compile_all(index, texts, n_threads)


def _kernels_of_growth(plan: Plan, search: SearchVariant, is_double: int) -> Iterator[Kernel]:
    """Yield the name and defines of one kernel from each file that growing these trees needs.

    Those that compile slowly come first.
    """
    width = {"IS_DOUBLE": is_double}
    # Splits are uneven, so a child is taken to have as few as a quarter of its parent's rows.
    has_small_nodes = plan.n_draws <= SMALL_NODE * 4 ** min(plan.rules.max_depth - 1, 16)
    if has_small_nodes and plan.is_generic:
        yield "grow_small_generic", generic_defines(plan) | width
    elif has_small_nodes:
        yield "grow_small", search.defines | width
    if plan.n_draws > SMALL_NODE:
        yield from _kernels_of_large_nodes(plan, search, width)
    yield "close_leaves", {} if plan.criterion.is_centred else {"OF_COUNTS": 1}
    yield from [("open_roots", {}), ("number_nodes", {}), ("gather", {})]


def _kernels_of_large_nodes(
    plan: Plan, search: SearchVariant, width: dict[str, int]
) -> Iterator[Kernel]:
    """Yield the name and defines of one kernel from each file that splitting large nodes needs.

    A large node has over SMALL_NODE rows. `width` is the define that tells float32 from float64.
    """
    has_chunks = plan.n_draws > CHUNK
    categorical = layout.categorical_define(bool(plan.rules.categorical_indices))
    if plan.is_generic:
        yield "search_generic", generic_defines(plan)
        if not plan.by_median:
            yield "measure_outputs", {}
        elif has_chunks:
            yield "find_chunk_medians", categorical
    elif search.is_random:
        yield "find_min_max", search.defines | width
    else:
        yield "search_groups", search.defines
        if has_chunks:
            by_class = search.scoring.KIND == layout.CLASSES
            yield "add_class_chunks" if by_class else "add_chunks", search.scoring._asdict()
    yield from [("measure_nodes", {}), ("route_tiles", categorical)]


def _compile_all(index: int, texts: Iterable[str], n_threads: int) -> None:
    """Compile the sources on several threads, ignoring failures. With one, do nothing."""

    def attempt(text: str) -> None:
        """Compile one source for the GPU, and ignore any failure."""
        # The launch tries again. It can free memory on a full card, and reports other failures.
        with contextlib.suppress(Exception):
            driver.compile_source(index, text)

    if n_threads > 1:  # One thread gains nothing, and might compile what is never launched.
        run_all(attempt, [(text,) for text in texts], min(n_threads, MOST_THREADS))
