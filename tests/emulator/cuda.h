// The part of CUDA C++ that the kernels use, for g++. Like NVRTC, it has no standard library.
#pragma once
#include "scheduler.h"

// With every call inlined, as on a GPU, the address of a barrier tells by which calls it was reached.
#define __global__ __attribute__((flatten))
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// g++ would take this as leave to keep a value in a register across a barrier.
#define __restrict__
// Blocks run one at a time, so a static variable is the block's own. The build finds these
// variables by their symbols, to add up their sizes and to poison them before each block.
#define __shared__ static __attribute__((used))

#define threadIdx (static_cast<const emu::Index&>(emu::running.thread))
#define blockIdx (static_cast<const emu::Index&>(emu::running.block))
#define blockDim (static_cast<const emu::Index&>(emu::running.block_size))
#define gridDim (static_cast<const emu::Index&>(emu::running.grid_size))

namespace emu {

template <class To, class From>
inline To bits_as(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

// A float under -ftz=true: copies keep every bit, but a subnormal's value reads as zero.
struct Float {
    float stored;
    Float() = default;
    constexpr Float(float value) : stored(value) {}
    operator float() const {
        return __builtin_fabsf(stored) < __FLT_MIN__ ? __builtin_copysignf(0, stored) : stored;
    }
};

inline int lane() { return running.thread.x % WARP_SIZE; }

inline void meet_warp(unsigned mask, Word value, const char* file, int line, Scope scope = WARP_WIDE) {
    if (mask != ~0u) fail("%s:%d: only the full warp mask is emulated", file, line);
    meet(file, line, scope, value);
}

template <class T>
inline T shuffle(unsigned mask, T value, int source, const char* file, int line) {
    static_assert(sizeof(T) <= sizeof(Word), "a shuffle moves at most 64 bits");
    meet_warp(mask, bits_as<Word>(value), file, line);
    return bits_as<T>(running.lanes[source >= 0 && source < WARP_SIZE ? source : lane()]);
}

// Call a kernel on the host's packed arguments, whose sizes must be those that C++ gives them.
struct Argument {
    const char* bytes;
    Word size;
};

template <class T>
inline T unpack(const Argument* arguments, int at) {
    if (arguments[at].size != sizeof(T))
        fail("argument %d has %llu bytes, not %zu", at, arguments[at].size, sizeof(T));
    T value;
    __builtin_memcpy(&value, arguments[at].bytes, sizeof(T));
    return value;
}

template <class... Parameters>
inline void call(void (*kernel)(Parameters...), const Argument* arguments) {
    struct InOrder {  // braces evaluate left to right, which a call does not
        InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    [[maybe_unused]] int at = 0;
    InOrder{kernel, unpack<Parameters>(arguments, at++)...};
}

}  // namespace emu

#define EMU_SITE const char *file = __builtin_FILE(), int line = __builtin_LINE()

inline int __syncthreads_count(int vote, EMU_SITE) {
    emu::meet(file, line, emu::BLOCK_WIDE, vote != 0);
    return emu::running.count;
}
inline int __syncthreads_or(int vote, EMU_SITE) { return __syncthreads_count(vote, file, line) > 0; }
inline void __syncthreads(EMU_SITE) { emu::meet(file, line, emu::BLOCK_WIDE, 0); }
inline void __syncwarp(unsigned mask = ~0u, EMU_SITE) {
    emu::meet_warp(mask, 0, file, line, emu::WARP_BARRIER);
}

inline unsigned __ballot_sync(unsigned mask, int vote, EMU_SITE) {
    emu::meet_warp(mask, vote != 0, file, line);
    return emu::running.ballot;
}
inline int __any_sync(unsigned mask, int vote, EMU_SITE) {
    return __ballot_sync(mask, vote, file, line) != 0;
}
template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, EMU_SITE) {
    return emu::shuffle(mask, value, source & (emu::WARP_SIZE - 1), file, line);
}
template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, EMU_SITE) {
    return emu::shuffle(mask, value, emu::lane() - int(delta), file, line);
}
template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, EMU_SITE) {
    return emu::shuffle(mask, value, emu::lane() + int(delta), file, line);
}
template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip, EMU_SITE) {
    return emu::shuffle(mask, value, emu::lane() ^ flip, file, line);
}

// Only the overloads that CUDA has. Threads never run at once; `volatile` tells races.cpp.
#define EMU_ATOMIC(name, T, update)  \
    inline T name(T* at, T value) {  \
        T old = *(volatile T*)at;    \
        *(volatile T*)at = update;   \
        return old;                  \
    }
#define EMU_ORDERED(T)                               \
    inline T min(T a, T b) { return a < b ? a : b; } \
    inline T max(T a, T b) { return a > b ? a : b; } \
    EMU_ATOMIC(atomicMin, T, min(old, value))        \
    EMU_ATOMIC(atomicMax, T, max(old, value))
#define EMU_WRAPPING(T)                                          \
    EMU_ATOMIC(atomicAdd, T, emu::Word(old) + value)     \
    EMU_ATOMIC(atomicOr, T, old | value)
#define EMU_MIXED_SIGNS(S, U)                          \
    inline U min(S a, U b) { return min((U)a, b); }    \
    inline U min(U a, S b) { return min(a, (U)b); }    \
    inline U max(S a, U b) { return max((U)a, b); }    \
    inline U max(U a, S b) { return max(a, (U)b); }
EMU_ORDERED(int)
EMU_ORDERED(unsigned)
EMU_ORDERED(long long)
EMU_ORDERED(unsigned long long)
EMU_WRAPPING(int)
EMU_WRAPPING(unsigned)
EMU_WRAPPING(unsigned long long)
EMU_MIXED_SIGNS(int, unsigned)
EMU_MIXED_SIGNS(long long, unsigned long long)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
    return sum;
}

inline long long __double_as_longlong(double x) { return emu::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::bits_as<double>(x); }
inline emu::Float __uint_as_float(unsigned x) { return emu::bits_as<float>(x); }
inline unsigned __float_as_uint(emu::Float x) { return emu::bits_as<unsigned>(x.stored); }
// Saturates; NaN gives the least value.
inline long long __double2ll_rn(double x) {
    if (x >= 0x1p63) return __LONG_LONG_MAX__;
    return x > -0x1p63 ? __builtin_llrint(x) : -__LONG_LONG_MAX__ - 1;
}
inline int __double2int_rd(double x) {
    if (x >= 0x1p31) return __INT_MAX__;
    return x > -0x1p31 ? int(__builtin_floor(x)) : -__INT_MAX__ - 1;
}

inline double sqrt(double x) { return __builtin_sqrt(x); }
inline double fabs(double x) { return __builtin_fabs(x); }
// NaN loses, and -0.0 is below 0.0.
inline double fmin(double a, double b) {
    return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b;
}
inline double fmax(double a, double b) { return -fmin(-a, -b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

#define float emu::Float
