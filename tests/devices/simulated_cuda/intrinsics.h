// Lets a host compiler build a CUDA kernel. Each thread of a block is a coroutine that runs until
// it must wait, so a missing barrier gives a wrong answer and a divergent one never ends.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x; } threadIdx, blockIdx;

namespace simulator {
struct Gate { unsigned waiting, openings; };
static ucontext_t scheduler, threads[256];
static char stacks[256][1 << 16];
static bool finished[256];
static unsigned block_size;
static Gate block_gate, warp_gates[8];
static unsigned long long offered[256];
static void **parameters;

static void pause() { swapcontext(&threads[threadIdx.x], &scheduler); }

static void meet(Gate &gate, unsigned expected) {
    const unsigned openings = gate.openings;
    if (++gate.waiting == expected) gate = {0, openings + 1};
    while (gate.openings == openings) pause();
}

static void meet_warp(unsigned mask) { meet(warp_gates[threadIdx.x / 32], __builtin_popcount(mask)); }

template <typename T> T from_lane(unsigned mask, T value, unsigned lane) {
    memcpy(&offered[threadIdx.x], &value, sizeof value);
    meet_warp(mask);
    if (lane < 32) memcpy(&value, &offered[threadIdx.x / 32 * 32 + lane], sizeof value);
    meet_warp(mask);
    return value;
}

// Returns false if the threads of a block wait for each other for ever.
static bool launch(void (*kernel)(), unsigned blocks, unsigned size, void **given) {
    block_size = size, parameters = given;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (unsigned each = 0; each < size; each++) {
            getcontext(&threads[each]);
            threads[each].uc_stack = {stacks[each], 0, sizeof stacks[each]};
            threads[each].uc_link = &scheduler;
            makecontext(&threads[each], kernel, 0);
            finished[each] = false;
        }
        for (unsigned running = size, turns = 0; running; turns++) {
            if (turns > 100000) return false;
            for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) {
                if (finished[threadIdx.x]) continue;
                swapcontext(&scheduler, &threads[threadIdx.x]);
                running -= finished[threadIdx.x];
            }
        }
    }
    return true;
}

struct Parameter {
    int place;
    template <typename T> operator T() const { return *static_cast<T *>(parameters[place]); }
};
}  // namespace simulator

static void __syncthreads() { simulator::meet(simulator::block_gate, simulator::block_size); }
static void __syncwarp() { simulator::meet_warp(~0u); }

// The unary plus promotes narrow integers, as CUDA's overloads do.
template <typename T> auto __shfl_down_sync(unsigned mask, T value, unsigned gap) {
    return simulator::from_lane(mask, +value, threadIdx.x % 32 + gap);
}
template <typename T> auto __shfl_up_sync(unsigned mask, T value, unsigned gap) {
    return simulator::from_lane(mask, +value, threadIdx.x % 32 - gap);
}

static unsigned __ballot_sync(unsigned mask, bool vote) {
    unsigned votes = 0;
    simulator::offered[threadIdx.x] = vote;
    simulator::meet_warp(mask);
    for (int lane = 0; lane < 32; lane++) votes |= simulator::offered[threadIdx.x / 32 * 32 + lane] << lane;
    simulator::meet_warp(mask);
    return votes;
}

static bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }

template <typename T> T atomicAdd(T *word, T value) { return (*word += value) - value; }
template <typename T> T atomicCAS(T *word, T old, T value) { return *word == old ? (*word = value, old) : *word; }
template <typename T> void atomicMax(T *word, T value) { *word = *word < value ? value : *word; }
template <typename T, typename U> auto min(T x, U y) { return x < y ? x : y; }

#define __popc __builtin_popcount
#define __umulhi(x, y) ((unsigned long long)(x) * (y) >> 32)
#define __umul64hi(x, y) ((unsigned __int128)(x) * (y) >> 64)
#define __uint_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __fdiv_rn(x, y) ((x) / (y))
#define __ddiv_rn(x, y) ((x) / (y))
#define __fsqrt_rn sqrtf
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __noinline__
#define __dsqrt_rn sqrt

// The prelude's only assembly is its two half conversions, which use these two names.
// Like NVIDIA's, they turn every NaN into the one that has all bits set but the sign.
static void convert(float &value, unsigned short &bits, const char *instruction) {
    if (strstr(instruction, "cvt.f32.f16")) {
        value = __builtin_bit_cast(_Float16, bits);
        if (isnan(value)) value = __uint_as_float(0x7fffffffu);
    } else {
        bits = isnan(value) ? 0x7fff : __builtin_bit_cast(unsigned short, (_Float16)value);
    }
}
#define asm(...) convert(value, bits, #__VA_ARGS__)
