"""The emulator follows CUDA's rules, and each of its guards fires on a kernel that breaks one."""

import inspect

import numpy as np
import pytest

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime.gpu import Gpu
from tests.emulator import KernelError, build, machine

SOURCE = r"""
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define T threadIdx.x
#define ALL 0xffffffffu

KERNEL reverse(i32* values) {
    __shared__ i32 staged[BLOCK];
    staged[T] = values[blockIdx.x * BLOCK + T];
    __syncthreads();
    values[blockIdx.x * BLOCK + T] = staged[BLOCK - 1 - T];
}
KERNEL collectives(const i64* in, i64* out) {
    i64 value = in[T];
    out[T] = __shfl_sync(ALL, value, 37);
    out[BLOCK + T] = __shfl_up_sync(ALL, value, 3);
    out[2 * BLOCK + T] = (i64)__shfl_xor_sync(ALL, (f64)value, 9);
    out[3 * BLOCK + T] = __ballot_sync(ALL, value > 0);
    out[4 * BLOCK + T] = __syncthreads_count(value > 0);
    out[5 * BLOCK + T] = __syncthreads_or(T == 77) + 2 * __syncthreads_or(0);
}
KERNEL arithmetic(const f64* in, i64* out) {
    if (T < 5) out[T] = __double2ll_rn(in[T]);
    if (T == 5) out[5] = __clzll(0) + __ffs(8) + __popc(7) + __umul64hi(1ULL << 63, 2000);
    if (T == 6) out[6] = (i64)(fmin(in[0], in[4]) * fmax(in[4], sqrt(16.0)));
}
KERNEL widen(const f32* in, f64* out) { if (T < 2) out[T] = in[T]; }
KERNEL arrivals(u32* count, u32* order) {
    order[atomicAdd(count, 1u)] = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + T;
}
template <class V> __device__ V leftover() {
    __shared__ V slots[BLOCK];
    V found = slots[T];
    slots[T] = 0;
    return found;
}
KERNEL read_fresh_shared(u32* out) { out[blockIdx.x * BLOCK + T] = leftover<u32>(); }
KERNEL poke(u8* bytes, i64 at) { if (T == 0) bytes[at] = 1; }
KERNEL peek(const u8* bytes, i64 at, u8* out) { if (T == 0) *out = bytes[at]; }
KERNEL poke_shared(i32 at) { __shared__ i32 slots[4]; if (T == 0) slots[at] = 1; }
KERNEL misaligned(u8* bytes) { *(u32*)(bytes + 1) = 0; }
KERNEL two_barriers(u32 n) {
    if (T < n) __syncthreads();
    else __syncthreads();
}
__device__ void meet_all() { __syncthreads(); }
KERNEL two_calls(u32 n) {
    if (T < n) meet_all();
    else meet_all();
}
KERNEL exit_before_barrier(u32 n) { if (T >= n) __syncthreads(); }
KERNEL exit_before_shuffle(u32 n) { if (T >= n) __shfl_sync(ALL, T, 0); }
KERNEL bump(u32* counts, u32 stride) { if (T % stride == 0) counts[0] += 1; }
KERNEL peek_at_atomic(u32* count) { if (T == 9) count[1] = *count; else atomicAdd(count, 1u); }
KERNEL flag(u8* flags, i32 is_volatile) {
    if (is_volatile) *(volatile u8*)flags = 1; else flags[T / 2] = 1;
}
KERNEL hand_over(u32 distance, i32 meeting, u32* out) {
    __shared__ u32 slots[BLOCK];
    slots[T] = T;
    if (meeting == 0) __shfl_sync(ALL, T, 0);
    if (meeting == 1) __syncwarp();
    if (meeting == 2) __syncthreads();
    out[T] = slots[T ^ distance];
}
KERNEL all_shared() { __shared__ u8 bytes[48 * 1024]; bytes[T] = 0; }
KERNEL too_much_shared() { __shared__ u8 bytes[48 * 1024]; bytes[T] = leftover<u8>(); }
"""

unless_sanitized = pytest.mark.skipif(build.SANITIZE, reason="a sanitizer would stop the process")


@pytest.fixture
def gpu(emulator):
    with emulator.use_sources({"toy.cu": SOURCE}):
        yield Gpu(0)


def reverses(gpu):
    values = np.arange(3 * 256, dtype=np.int32)
    buffer = gpu.upload(values)
    gpu.launch("reverse", 3, buffer)
    return np.array_equal(gpu.download(buffer), values.reshape(3, 256)[:, ::-1].ravel())


def test_taking_a_barrier_out_changes_the_result(emulator, gpu):
    emulator.sees_races = False
    with emulator.mutate("toy.cu", "__syncthreads();"):
        assert not reverses(gpu)
    assert reverses(gpu)


@unless_sanitized
@pytest.mark.parametrize(
    ("n_blocks", "stride", "where"), [(1, 1, "the same"), (1, 32, "the same"), (2, 256, "another")]
)
def test_a_plain_update_by_two_threads_is_a_race(gpu, n_blocks, stride, where):
    counts = gpu.zeros(1, np.uint32)
    for _ in range(2):
        gpu.launch("bump", 1, counts, 256)
    assert gpu.download(counts) == 2
    line = SOURCE[: SOURCE.index("KERNEL bump")].count("\n") + 1
    with pytest.raises(KernelError, match=rf"data race.* of {where} block.* at toy.cu:{line}\b"):
        gpu.launch("bump", n_blocks, counts, stride)


@unless_sanitized
def test_only_atomic_and_volatile_accesses_may_meet(gpu):
    gpu.launch("flag", 2, gpu.empty(1, np.uint8), 1)
    with pytest.raises(KernelError, match="data race"):
        gpu.launch("flag", 1, gpu.empty(128, np.uint8), 0)
    with pytest.raises(KernelError, match="data race"):
        gpu.launch("peek_at_atomic", 1, gpu.zeros(2, np.uint32))


@unless_sanitized
@pytest.mark.parametrize(("distance", "least_meeting"), [(0, 0), (1, 1), (32, 2)])
def test_a_barrier_orders_its_own_threads_and_a_shuffle_none(gpu, distance, least_meeting):
    out = gpu.empty(256, np.uint32)
    for meeting in range(least_meeting):
        with pytest.raises(KernelError, match="data race"):
            gpu.launch("hand_over", 1, distance, meeting, out)
    gpu.launch("hand_over", 1, distance, least_meeting, out)
    assert np.array_equal(gpu.download(out), np.arange(256) ^ distance)


def test_a_mutation_must_match(emulator, gpu):
    with pytest.raises(LookupError, match="0 times"):
        emulator.mutate("toy.cu", "no such text")


def test_warp_and_block_operations_follow_cuda(gpu):
    values = np.random.default_rng(0).integers(-(2**50), 2**50, (8, 32))
    out = gpu.empty(6 * 256, np.int64)
    gpu.launch("collectives", 1, gpu.upload(values), out)
    picked, up, flipped, ballot, count, any_ = gpu.download(out).reshape(6, 8, 32)
    lanes = np.arange(32)
    assert (picked == values[:, [5]]).all()
    assert (up == values[:, np.where(lanes < 3, lanes, lanes - 3)]).all()
    assert (flipped == values[:, lanes ^ 9]).all()
    assert (ballot == ((values > 0) << lanes).sum(axis=1, keepdims=True)).all()
    assert (count == (values > 0).sum()).all()
    assert (any_ == 1).all()


def test_intrinsics_follow_cuda_at_their_edges(gpu):
    out = gpu.empty(7, np.int64)
    gpu.launch("arithmetic", 1, gpu.upload(np.array([2.5, -3.5, 1e300, -1e300, np.nan])), out)
    assert gpu.download(out).tolist() == [2, -4, 2**63 - 1, -(2**63), -(2**63), 1071, 10]


def test_float32_subnormals_read_as_zero(gpu):
    out = gpu.empty(2, np.float64)
    gpu.launch("widen", 1, gpu.upload(np.array([2.0**-127, 2.0**-126], np.float32)), out)
    assert gpu.download(out).tolist() == [0, 2.0**-126]


def test_the_seed_decides_the_order_of_blocks_warps_and_lanes(emulator, gpu):
    def order(seed):
        emulator.shuffle(seed)
        out = gpu.empty(12 * 256, np.uint32)
        gpu.launch("arrivals", (4, 3), gpu.zeros(1, np.uint32), out)
        return gpu.download(out)

    first, second = order(1), order(2)
    assert np.array_equal(np.sort(first), np.arange(12 * 256))
    assert np.array_equal(first, order(1))
    for part in (lambda t: t // 256, lambda t: t // 32 % 8, lambda t: t % 32):
        assert not np.array_equal(part(first), part(second))


def test_fresh_global_and_shared_memory_are_poisoned(gpu):
    assert (gpu.download(gpu.empty(100, np.uint32)) == 0x7B7B7B7B).all()
    out = gpu.zeros(2 * 256, np.uint32)
    gpu.launch("read_fresh_shared", 2, out)
    assert (gpu.download(out) == 0x7B7B7B7B).all()


@unless_sanitized
@pytest.mark.parametrize("at", [-1, 100, 112, 5000])
def test_a_write_out_of_bounds_fails(gpu, at):
    gpu.launch("poke", 1, gpu.empty(100, np.uint8), 99)
    with pytest.raises(KernelError, match="out of bounds"):
        gpu.launch("poke", 1, gpu.empty(100, np.uint8), at)
    assert reverses(gpu)


@unless_sanitized
@pytest.mark.parametrize("at", [-1, 32])
def test_a_write_out_of_a_slice_fails_even_inside_its_parent(gpu, at):
    parent = gpu.zeros(100, np.uint8)
    gpu.launch("poke", 1, parent[10:42], 31)
    assert np.flatnonzero(gpu.download(parent)).tolist() == [41]
    with pytest.raises(KernelError, match="out of bounds"):
        gpu.launch("poke", 1, parent[10:42], at)


@unless_sanitized
def test_a_bad_read_fails_and_names_its_line(gpu):
    line = SOURCE[: SOURCE.index("KERNEL peek")].count("\n") + 1
    for buffer in (gpu.empty(64, np.uint8), None):
        with pytest.raises(KernelError, match=rf"out of bounds.*thread 0.* at toy.cu:{line}\b"):
            gpu.launch("peek", 1, buffer, 64, gpu.empty(1, np.uint8))


@unless_sanitized
def test_shared_bounds_and_alignment_are_checked(gpu):
    gpu.launch("poke_shared", 1, 3)
    with pytest.raises(KernelError, match="fixed-size array"):
        gpu.launch("poke_shared", 1, 4)
    with pytest.raises(KernelError, match="misaligned"):
        gpu.launch("misaligned", 1, gpu.empty(16, np.uint8))


@pytest.mark.parametrize(
    ("name", "n_threads", "what"),
    [
        ("two_barriers", 5, "barrier"),
        ("two_barriers", 64, "barrier"),
        ("two_calls", 5, "calls"),
        ("two_calls", 64, "calls"),
        ("exit_before_barrier", 1, "barrier"),
        ("exit_before_barrier", 32, "barrier"),
        ("exit_before_shuffle", 1, "warp operation"),
    ],
)
def test_divergence_fails(gpu, name, n_threads, what):
    with pytest.raises(KernelError, match=f"divergent {what}.*toy.cu"):
        gpu.launch(name, 1, n_threads)
    gpu.launch(name, 1, 0)


def test_a_whole_warp_may_skip_a_warp_operation(emulator, gpu):
    gpu.launch("exit_before_shuffle", 1, 64)
    assert emulator.launches == {"exit_before_shuffle": 1}


@unless_sanitized
def test_shared_memory_is_limited_per_kernel(gpu):
    gpu.launch("all_shared", 1)
    with pytest.raises(KernelError, match="49408 bytes of shared memory"):
        gpu.launch("too_much_shared", 1)


def test_a_pointer_into_another_device_fails_even_when_passed_as_a_number(gpu):
    with pytest.raises(KernelError, match="points into device 1"):
        foreign, own = Gpu(1).empty(8, np.uint8), gpu.empty(8, np.uint8)
        gpu.launch("peek", 1, None, foreign.pointer.ptr, own)


def test_memory_runs_out_and_comes_back(emulator, gpu):
    emulator.memory_bytes = 1000
    held = gpu.empty(600, np.uint8)
    assert (gpu.free_bytes(), Gpu(1).free_bytes()) == (400, 1000)
    with pytest.raises(MemoryError):
        gpu.empty(600, np.uint8)
    del held
    gpu.empty(900, np.uint8)
    assert (emulator.live_bytes, emulator.peak_bytes) == (0, 900)


def test_traffic_is_counted(emulator, gpu):
    reverses(gpu)
    assert (emulator.launches, emulator.blocks) == ({"reverse": 1}, {"reverse": 3})
    assert (emulator.waits, emulator.bytes_up, emulator.bytes_down) == (2, 3072, 3072)
    emulator.reset()
    assert not (emulator.launches or emulator.waits or emulator.bytes_up or emulator.peak_bytes)


def test_a_kernel_counts_as_running_until_the_host_waits(emulator, gpu):
    gpu.launch("poke", 1, gpu.empty(1, np.uint8), 0)
    assert emulator.is_busy
    gpu.wait()
    assert not emulator.is_busy


def test_the_host_cannot_read_a_device_array_in_place(emulator):
    values = np.arange(24.0).reshape(4, 6)
    array = emulator.to_device(values[::-1], index=1)
    assert driver.is_device_array(array) and driver.device_index(array) == 1
    assert array.strides == (-48, 8)
    assert np.array_equal(emulator.to_host(array[1:, 2].reshape(-1, 1)), values[2::-1, [2]])
    for read in (np.asarray, list, lambda a: float(a[0, 0])):
        with pytest.raises(TypeError):
            read(array)


@pytest.mark.parametrize("name", machine.REPLACED)
def test_the_stand_in_takes_the_arguments_of_the_driver(name):
    real = inspect.signature(getattr(driver, name)).parameters
    assert list(inspect.signature(getattr(machine.Emulator(), name)).parameters) == list(real)
