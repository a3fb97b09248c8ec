// What a kernel may use without including anything, for the host's C++ compiler. The simulator's core has the sim_
// functions. A block's threads take turns on one real thread, so nothing here needs to be atomic.
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 900
// __global__, __device__ and __shared__ outlive the preprocessor, for _sources.py to read.
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __assert_fail sim_assert_fail

#define SIM_VECTORS(name, T) \
    struct name##1 { T x; }; \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct name##3 { T x, y, z; }; \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##1 make_##name##1(T x) { return {x}; } \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(char, signed char)
SIM_VECTORS(uchar, unsigned char)
SIM_VECTORS(short, short)
SIM_VECTORS(ushort, unsigned short)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
SIM_VECTORS(longlong, long long)
SIM_VECTORS(ulonglong, unsigned long long)
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern "C" {
extern struct sim_places {
    uint3 thread, block;
    dim3 block_dim, grid_dim;
} sim_place;
extern char sim_dynamic_shared[];
[[noreturn]] void sim_trap(const char *why);
void sim_pause();
uint64_t sim_barrier(bool vote);
const uint64_t *sim_meet_warp(unsigned mask, uint64_t value, unsigned *met);
size_t sim_bytes_from(const void *address);
void sim_lend(const void *address, size_t itemsize, bool writable);
}

static const uint3 &threadIdx = sim_place.thread, &blockIdx = sim_place.block;
static const dim3 &blockDim = sim_place.block_dim, &gridDim = sim_place.grid_dim;
constexpr int warpSize = 32;

namespace sim {
template <typename To, typename From> To bits_as(From from) {
    To to{};
    memcpy((void *)&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

// `extern __shared__ T name[]` becomes a reference to this.
template <typename Array> Array &dynamic_shared() { return *(Array *)sim_dynamic_shared; }

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize; }

template <typename T> T from_lane(unsigned mask, T value, int source) {
    static_assert(sizeof(T) <= 8, "a shuffle moves 8 bytes at most");
    unsigned met;
    return bits_as<T>(sim_meet_warp(mask, bits_as<uint64_t>(value), &met)[source]);
}

template <typename T, typename Combine> T across_warp(unsigned mask, T value, T result, Combine combine) {
    unsigned met;
    const uint64_t *values = sim_meet_warp(mask, bits_as<uint64_t>(value), &met);
    for (int lane = 0; lane < warpSize; lane++)
        if (met >> lane & 1) result = combine(result, bits_as<T>(values[lane]));
    return result;
}

// One that changes nothing may be part of a wait for another thread, which must then get a turn.
template <typename T> T exchange(T *address, T value) {
    T old = *address;
    *address = value;
    if (!memcmp(&old, &value, sizeof old)) sim_pause();
    return old;
}

template <typename T> using Same = std::common_type_t<T>;  // so that only the pointer decides T
template <typename A, typename B>
using Number = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, std::common_type_t<A, B>>;
}  // namespace sim

inline void __syncthreads() { sim_barrier(false); }
inline int __syncthreads_count(int vote) { return (uint32_t)sim_barrier(vote); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { sim::from_lane(mask, 0, 0); }
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) { sim_pause(); }
[[noreturn]] inline void __trap() { sim_trap("called __trap"); }

template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    return sim::from_lane(mask, value, sim::lane() / width * width + (source & (width - 1)));
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = sim::lane();
    return sim::from_lane(mask, value, lane % width >= delta ? lane - delta : lane);
}
template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = sim::lane();
    return sim::from_lane(mask, value, delta < width - lane % width ? lane + delta : lane);
}
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize) {
    int lane = sim::lane(), source = (lane ^ flipped) & (warpSize - 1);
    return sim::from_lane(mask, value, source / width <= lane / width ? source : lane);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
    return sim::across_warp(mask, unsigned(vote != 0) << sim::lane(), 0u, [](auto a, auto b) { return a | b; });
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <typename A, typename B> sim::Number<A, B> min(A a, B b) {
    using T = sim::Number<A, B>;
    return T(a) < T(b) || b != b ? T(a) : T(b);
}
template <typename A, typename B> sim::Number<A, B> max(A a, B b) {
    using T = sim::Number<A, B>;
    return T(a) > T(b) || b != b ? T(a) : T(b);
}

template <typename T> T __reduce_add_sync(unsigned mask, T value) {
    return sim::across_warp(mask, value, T(0), [](T a, T b) { return a + b; });
}
template <typename T> T __reduce_min_sync(unsigned mask, T value) {
    return sim::across_warp(mask, value, value, min<T, T>);
}
template <typename T> T __reduce_max_sync(unsigned mask, T value) {
    return sim::across_warp(mask, value, value, max<T, T>);
}

#define SIM_ATOMIC(name, result) \
    template <typename T> T name(T *address, sim::Same<T> value) { \
        T old = *address; \
        return sim::exchange<T>(address, result); \
    } \
    template <typename T> T name##_block(T *address, sim::Same<T> value) { return name(address, value); } \
    template <typename T> T name##_system(T *address, sim::Same<T> value) { return name(address, value); }
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicSub, old - value)
SIM_ATOMIC(atomicExch, ((void)old, value))
SIM_ATOMIC(atomicMin, min(old, value))
SIM_ATOMIC(atomicMax, max(old, value))
SIM_ATOMIC(atomicAnd, old & value)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicXor, old ^ value)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
SIM_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
template <typename T> T atomicCAS(T *address, sim::Same<T> expected, sim::Same<T> value) {
    return sim::exchange(address, *address == expected ? value : *address);
}

template <typename T> T __ldg(const T *address) { return *address; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
inline int __float_as_int(float x) { return sim::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return sim::bits_as<unsigned>(x); }
inline float __int_as_float(int x) { return sim::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return sim::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return sim::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return sim::bits_as<double>(x); }
inline int __float2int_rn(float x) { return x != x ? 0 : fmin(fmax(rintf(x), INT32_MIN), INT32_MAX); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }

// The C library declares some of these names itself, so they are macros.
namespace sim {
template <typename T> T inverse_root(T x) { return 1 / sqrt(x); }
}
#define rsqrt(x) sim::inverse_root((x) + 0.0f)
#define rsqrtf(x) sim::inverse_root<float>(x)
#define __frsqrt_rn rsqrtf
#define __fsqrt_rn sqrtf
#define __fmaf_rn fmaf
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf

// How the simulator calls a kernel: each argument starts a slot of its own.
namespace sim {
constexpr size_t SLOT_BYTES = 16;

template <typename T> T argument(const char *slot) {
    T value;
    memcpy((void *)&value, slot, sizeof value);
    return value;
}

template <typename T> void lend(T *pointer) {
    using Element = std::conditional_t<std::is_void_v<T>, char, T>;
    if (sim_bytes_from((const void *)pointer)) sim_lend((const void *)pointer, sizeof(Element), !std::is_const_v<T>);
}

// Any word of a struct may be a pointer.
template <typename T> void lend(T value) {
    for (size_t at = 0; std::is_class_v<T> && at + sizeof(void *) <= sizeof value; at += sizeof(void *))
        lend(argument<char *>((const char *)&value + at));
}

template <size_t... sizes> struct Launch {
    static constexpr size_t offset(size_t number) {
        size_t all[] = {sizes..., 0}, total = 0;
        while (number--) total += (all[number] + SLOT_BYTES - 1) / SLOT_BYTES * SLOT_BYTES;
        return total;
    }

    template <typename... Types, size_t... numbers>
    static void unpack(void (*kernel)(Types...), const char *slots, bool lends, std::index_sequence<numbers...>) {
        static_assert(std::is_same_v<Launch, Launch<sizeof(Types)...>>,
                      "the source's kernel does not take the arguments of the code that was loaded");
        if (lends) (lend(argument<Types>(slots + offset(numbers))), ...);
        else kernel(argument<Types>(slots + offset(numbers))...);
    }

    template <typename... Types> static void call(void (*kernel)(Types...), const char *slots, bool lends) {
        unpack(kernel, slots, lends, std::index_sequence_for<Types...>());
    }
};
}  // namespace sim
