// The CUDA dialect, which needs no header. `lanewise.targets.simt` lists what it must define.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// It has no launch bounds, which would override the compiler's limit on registers.
#define KERNEL(threads) extern "C" __global__ void
#define FUNCTION static __device__ __forceinline__
#define RARE_FUNCTION static __device__ __noinline__
#define BLOCK_FUNCTION FUNCTION
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD_ID threadIdx.x
#define BLOCK_ID blockIdx.x
#define BARRIER __syncthreads()
#define GLOBAL_BARRIER BARRIER
#define WARP_BARRIER __syncwarp()
#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define ROLLED _Pragma("unroll 1")
#define POPCOUNT __popc

#define f32_of __uint_as_float
#define bits_of_f32 __float_as_uint
#define div_f32 __fdiv_rn
#define sqrt_f32 __fsqrt_rn
#define fma_f32 __fmaf_rn
#define abs_f32 fabsf
#define f64_of(bits) __longlong_as_double((i64)(bits))
#define bits_of_f64(value) ((u64)__double_as_longlong(value))
#define div_f64 __ddiv_rn
#define sqrt_f64 __dsqrt_rn
#define fma_f64 __fma_rn
#define abs_f64 fabs

#define WHOLE_WARP 0xffffffffu
#define WARP_ANY(condition) __any_sync(WHOLE_WARP, condition)
#define SHUFFLE_WIDTH 32
#define SHUFFLE_DOWN(value, gap) __shfl_down_sync(WHOLE_WARP, value, gap)

#define INCREMENT(counter) atomicAdd(counter, 1u)
#define ADD_TO atomicAdd
#define ADD_TO_LONG atomicAdd
#define CLAIM(word, name) atomicCAS(word, 0u, name)

FUNCTION u32 MUL_HI(u32 x, u32 y) { return __umulhi(x, y); }
FUNCTION u64 MUL_HI(u64 x, u64 y) { return __umul64hi(x, y); }

// Atomics on one word queue up, so none is sent if the word is high enough already.
template <typename Word> FUNCTION void RAISE_TO(Word *word, Word value) {
    if (*(volatile Word *)word < value) atomicMax(word, value);
}

FUNCTION f32 half_to_float(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION u16 float_to_half(f32 value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// Ballots take the same time whatever the digits, which a match instruction does not.
FUNCTION u32 warp_peers(u32 digit, int bits, u64 *) {
    u32 peers = WHOLE_WARP;
    UNROLL for (int bit = 0; bit < bits; bit++) {
        const bool is_set = digit >> bit & 1;
        const u32 set = __ballot_sync(WHOLE_WARP, is_set);
        peers &= is_set ? set : ~set;
    }
    return peers;
}

FUNCTION u64 warp_running_sum(u64 value, u64 *) {
    UNROLL for (u32 gap = 1; gap < 32; gap *= 2) {
        const u64 earlier = __shfl_up_sync(WHOLE_WARP, value, gap);
        if (THREAD_ID % 32 >= gap) value += earlier;
    }
    return value;
}
