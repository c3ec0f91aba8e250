"""Buffers, source assembly and the checks that the launcher makes before a kernel runs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime import gpu as runtime
from gpuforest.backends.cuda.runtime import layout, sources
from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu

PAIR = np.dtype([("low", np.uint8), ("high", np.float64)], align=True)
ITEM = np.dtype([("tag", np.uint16), ("pair", PAIR), ("count", np.int32)], align=True)

FILES = {
    "base.cuh": """#pragma once
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define ONE_THREAD if (threadIdx.x || blockIdx.x) return
struct Inner {
    u8 small;  // a comment; with a semicolon }
    const i32* __restrict__ values;
    u16 tail;
};
""",
    "outer.cuh": """#pragma once
#include "base.cuh"
struct Outer { i32 first; Inner inner; f32 last; };
""",
    "toy.cu": """#include "base.cuh"
#include "outer.cuh"
// KERNEL commented_out(i32 n) {
KERNEL scalars(u8 a, i32 b, u64 c,  // the rest follow (on the next line)
               f32 d, f64 e, f64* out) {
    ONE_THREAD;
    out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e;
}
KERNEL unpack(Outer outer, TestPair pair, f64* out) {
    ONE_THREAD;
    out[0] = outer.first, out[1] = outer.inner.small, out[2] = outer.inner.values[1];
    out[3] = outer.inner.tail, out[4] = outer.last, out[5] = pair.high;
}
KERNEL total(TestItem* items) {
    if (threadIdx.x == 0) items->count = items->tag + items->pair.low + (i32)items->pair.high;
}
KERNEL is_null(const void* pointer, u8* out) { ONE_THREAD; *out = !pointer; }
KERNEL unknown_type(int n) {}
""",
    "scale.cu": """#include "base.cuh"
KERNEL scale(i64* out) { ONE_THREAD; *out = FACTOR; }
#if FACTOR == 2
KERNEL only_for_two() {}
#endif
""",
}
FACTORS = [2, -(2**63), 2**40]


class Inner(NamedTuple):
    small: int
    values: Buffer
    tail: int


class Outer(NamedTuple):
    first: int
    inner: Inner
    last: float


class Pair(NamedTuple):
    low: int
    high: float


@pytest.fixture
def gpu(cuda, monkeypatch):
    monkeypatch.setattr(sources, "files", lambda: FILES)
    monkeypatch.setattr(layout, "VARIANTS", {"scale.cu": [{"FACTOR": n} for n in FACTORS]})
    monkeypatch.setattr(layout, "RECORDS", layout.RECORDS | {"TestItem": ITEM, "TestPair": PAIR})
    runtime.prepare.cache_clear()
    yield Gpu(0)
    runtime.prepare.cache_clear()


def test_scalars_arrive_in_their_declared_types(gpu):
    out = gpu.empty(5, np.float64)
    gpu.launch("scalars", np.int64(1), np.True_, np.int64(-7), 2**63, 0.1, 3, out)
    assert gpu.download(out).tolist() == [1, -7, 2**63, float(np.float32(0.1)), 3]


def test_named_tuples_arrive_as_nested_structs(gpu):
    outer = Outer(-1, Inner(200, gpu.upload(np.int32([5, 6, 7]))[1:], 60000), 0.5)
    for pair in (Pair(1, 2.25), np.array([(1, 2.25)], PAIR)[0]):
        out = gpu.empty(6, np.float64)
        gpu.launch("unpack", 1, outer, pair, out)
        assert gpu.download(out).tolist() == [-1, 200, 7, 60000, 0.5, 2.25]


def test_records_have_the_same_layout_on_both_sides(gpu):
    items = gpu.upload(np.array([(1, (2, 3.0), 0), (100, (20, 3.0), 0)], ITEM))
    gpu.launch("total", 1, items[1:])
    assert gpu.download(items)["count"].tolist() == [0, 123]


def test_only_none_is_a_null_pointer(gpu):
    out = gpu.empty(3, np.uint8)
    for at, pointer in enumerate([None, gpu.empty(0, ITEM), gpu.empty(2, np.float32)]):
        gpu.launch("is_null", 1, pointer, out[at:])
    assert gpu.download(out).tolist() == [1, 0, 0]


def test_each_listed_variant_is_compiled_and_others_are_refused(gpu):
    out = gpu.empty(1, np.int64)
    for factor in FACTORS:
        gpu.launch("scale", 1, out, FACTOR=factor)
        assert gpu.download(out)[0] == factor
    with pytest.raises(LookupError, match="VARIANTS"):
        gpu.launch("scale", 1, out, FACTOR=3)


@pytest.mark.parametrize(
    ("at", "value", "error", "message"),
    [
        (0, 256, OverflowError, "`a` of scalars is 256"),
        (1, 1.0, TypeError, "`b` of scalars takes int32"),
        (2, -1, OverflowError, "`c` of scalars is -1"),
        (3, 1e300, OverflowError, "outside float32"),
        (4, "1", TypeError, "takes float64"),
        (5, np.zeros(5), TypeError, "takes a Buffer or None"),
    ],
)
def test_a_bad_argument_is_refused_by_name(gpu, at, value, error, message):
    arguments = [0, 0, 0, 0.0, 0.0, gpu.empty(5, np.float64)]
    arguments[at] = value
    with pytest.raises(error, match=message):
        gpu.launch("scalars", 1, *arguments)


def test_a_call_that_does_not_match_the_signature_is_refused(gpu):
    out = gpu.empty(6, np.float64)
    with pytest.raises(TypeError, match="takes 6 arguments"):
        gpu.launch("scalars", 1, out)
    with pytest.raises(TypeError, match=r"`outer.inner.values` of unpack.* int32, not of float64"):
        gpu.launch("unpack", 1, Outer(0, Inner(0, out, 0), 0), Pair(0, 0), out)
    with pytest.raises(TypeError, match="named tuple"):
        gpu.launch("unpack", 1, Inner(0, out, 0), Pair(0, 0), out)
    with pytest.raises(TypeError, match="the type int,"):
        gpu.launch("unknown_type", 1, 0)
    with pytest.raises(LookupError, match="commented_out"):
        gpu.launch("commented_out", 1, 0)


def test_empty_grids_are_skipped_and_oversized_ones_refused(gpu):
    out = gpu.zeros(1, np.uint8)
    for grid in (0, (3, 0)):
        gpu.launch("is_null", grid, None, out)
    for grid in (-1, 2**31, (1, 65536)):
        with pytest.raises(ValueError, match="grid"):
            gpu.launch("is_null", grid, None, out)
    assert gpu.download(out)[0] == 0


def test_a_buffer_of_another_device_is_refused(emulator):
    with emulator.use_sources(FILES, records={"TestItem": ITEM, "TestPair": PAIR}):
        with pytest.raises(ValueError, match="on GPU 1"):
            Gpu(0).launch("is_null", 1, None, Gpu(1).empty(1, np.uint8))
        assert not emulator.launches
    with pytest.raises(ValueError, match="on GPU 1"):
        Gpu(0).view(emulator.to_device(np.zeros(3), index=1))


def test_threads_share_a_gpu(gpu):
    def echo(n):
        out = gpu.empty(5, np.float64)
        gpu.launch("scalars", 2, 0, n, 0, 0, 0, out)
        return gpu.download(out)[1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo, range(100))) == list(range(100))


def test_upload_flattens_in_c_order_and_write_fills_a_slice(gpu):
    values = np.arange(6, dtype=">i8").reshape(2, 3).T
    buffer = gpu.upload(values)
    gpu.write(buffer[-2:], np.int32([8, 9]))
    assert (len(buffer), buffer.dtype) == (6, np.int64)
    assert gpu.download(buffer).tolist() == [0, 3, 1, 4, 8, 9]
    assert gpu.download(gpu.upload(np.arange(6)[::2])).tolist() == [0, 2, 4]
    assert gpu.download(buffer[4:2]).size == 0
    with pytest.raises(ValueError, match="cannot fill"):
        gpu.write(buffer, np.arange(5))
    with pytest.raises(TypeError):
        gpu.write(buffer, np.zeros(6))
    with pytest.raises(TypeError, match="contiguous"):
        buffer[::2]


@pytest.mark.parametrize("size", [0, 1, 1000])
def test_sort_argsort_and_cumsum_match_numpy(gpu, size):
    rng = np.random.default_rng(size)
    keys = rng.integers(0, 16, size, dtype=np.uint64) << np.uint64(60)
    flags = rng.integers(0, 256, size, dtype=np.uint8)
    buffer = gpu.upload(keys)
    for result, expected in [
        (gpu.sort(buffer), np.sort(keys)),
        (gpu.argsort(buffer), np.argsort(keys, kind="stable")),
        (gpu.cumsum(gpu.upload(flags)), np.cumsum(flags, dtype=np.int32)),
        (buffer, keys),
    ]:
        np.testing.assert_array_equal(gpu.download(result), expected, strict=True)


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-2, 1:], np.s_[1:3, ::-1], np.s_[:0]])
def test_a_view_reaches_every_element_of_a_strided_array(gpu, key):
    values = np.arange(30, dtype=np.float32).reshape(5, 6)
    array = driver.as_device_array(gpu.export(gpu.upload(values), (5, 6))[key])
    buffer, offset, (down, across) = gpu.view(array)
    rows, columns = np.indices(array.shape)
    assert np.array_equal(
        gpu.download(buffer)[offset + rows * down + columns * across], values[key]
    )


def test_casts_and_extremes_keep_subnormals_and_nan(gpu):
    values = np.float32([3e-45, 1e-40, np.nan])
    array = gpu.export(gpu.upload(values), (3,))
    wide = driver.to_host(driver.astype(array, np.float64))
    np.testing.assert_array_equal(wide, values.astype(np.float64), strict=True)
    assert driver.extremes(array[:2]) == tuple(values[:2].tolist())
    assert np.isnan(driver.extremes(array)).all()


def test_a_request_beyond_the_device_is_a_memory_error(gpu):
    with pytest.raises(MemoryError):
        gpu.empty(2**45, np.uint8)


def test_a_record_that_c_would_pad_differently_is_refused(monkeypatch):
    monkeypatch.setattr(sources, "files", lambda: FILES)
    monkeypatch.setattr(
        layout, "RECORDS", layout.RECORDS | {"Packed": np.dtype([("a", "u1"), ("b", "f8")])}
    )
    with pytest.raises(TypeError, match="align=True"):
        sources.assemble("toy.cu", {})


def test_device_arrays_are_told_by_their_protocols():
    class OnDevice:
        def __dlpack_device__(self):
            return 2, 0

    assert driver.is_device_array(OnDevice())
    assert driver.is_device_array(SimpleNamespace(__cuda_array_interface__={}))
    assert not any(map(driver.is_device_array, [np.zeros(2), [1], None, OnDevice]))


def test_importing_the_runtime_leaves_cupy_alone():
    code = "import sys, gpuforest.backends.cuda.runtime.gpu; sys.exit('cupy' in sys.modules)"
    root = Path(__file__).parents[4]
    assert subprocess.run([sys.executable, "-c", code], cwd=root).returncode == 0
