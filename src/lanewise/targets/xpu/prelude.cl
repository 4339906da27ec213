// The OpenCL C 1.2 dialect. `lanewise.targets.simt` lists what a dialect must define.
#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;

#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline
#define RARE_FUNCTION static __attribute__((noinline))
// Under PoCL all work-groups share a local array that is named outside the kernel's own body, as it
// is once the optimiser has propagated a constant argument. So these must be inlined.
#define BLOCK_FUNCTION FUNCTION __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define THREAD_ID ((u32)get_local_id(0))
#define BLOCK_ID ((u32)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER barrier(CLK_GLOBAL_MEM_FENCE)
#define WARP_BARRIER BARRIER
#define WARP_ANY(condition) true
#define MUL_HI mul_hi
#define POPCOUNT popcount
#define f32_of as_float
#define bits_of_f32 as_uint

#if HAS_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#define f64_of as_double
#define bits_of_f64 as_ulong
#define div_f64(x, y) ((x) / (y))
#define sqrt_f64 sqrt
#define fma_f64 fma
#define abs_f64 fabs
#endif

#define fma_f32 fma
#define abs_f32 fabs
#if ROUNDS_CORRECTLY
#define div_f32(x, y) ((x) / (y))
#define sqrt_f32 sqrt
#else
// The device's own may err by some ulps, so these work in integers.

// The 24 leading bits of a finite x that is not 0. Its magnitude is those times 2^exponent.
FUNCTION u64 significand(f32 x, int *exponent) {
    const u32 field = as_uint(x) >> 23 & 0xff, bits = (as_uint(x) & 0x7fffff) | (field ? 1 << 23 : 0);
    const int shift = clz(bits) - 8;
    *exponent = max((int)field, 1) - 150 - shift;
    return bits << shift;
}

// The float nearest to bits * 2^exponent. Of at least 26 bits, the last says if any were cut.
FUNCTION f32 nearest(u64 bits, int exponent) {
    const int cut = min(max(40 - (int)clz(bits), -149 - exponent), 63);
    const u64 rounded = (bits + ((u64)1 << (cut - 1)) - 1 + (bits >> cut & 1)) >> cut;
    const u64 encoded = ((u64)max(exponent + cut + 149, 0) << 23) + rounded;
    return as_float((u32)min(encoded, (u64)0x7f800000));
}

FUNCTION bool is_ordinary(f32 x) { return (as_uint(x) & 0x7fffffff) - 1 < 0x7f7fffff; }

FUNCTION f32 div_f32(f32 x, f32 y) {
    if (!is_ordinary(x) || !is_ordinary(y)) {
        return (is_ordinary(x) ? sign(x) : x) / (is_ordinary(y) ? sign(y) : y);
    }
    int up, down;
    const u64 top = significand(x, &up) << 26, bottom = significand(y, &down);
    const u64 quotient = top / bottom;
    const f32 size = nearest(quotient | (quotient * bottom != top), up - down - 26);
    return as_float(as_uint(size) | ((as_uint(x) ^ as_uint(y)) & 0x80000000));
}

FUNCTION f32 sqrt_f32(f32 x) {
    if (!is_ordinary(x) || x < 0) return sqrt(x);
    int exponent;
    const u64 bits = significand(x, &exponent);
    const int shift = 28 + (exponent & 1);
    const u64 square = bits << shift, guess = (u64)sqrt((f32)square);
    u64 root = (guess + square / guess) / 2;  // Newton's step lands on the root or one above
    root -= root * root > square;
    return nearest(root | (root * root != square), (exponent - shift) / 2);
}
#endif

// A GPU can keep an array in registers only if its loops are unrolled. A CPU just compiles longer.
#if IS_CPU
#define UNROLL
#define UNROLL_BY(count)
#define ROLLED
#else
#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define ROLLED _Pragma("unroll 1")
#endif

#define SHUFFLE_WIDTH 1
#define SHUFFLE_DOWN(value, gap) (value)

#define INCREMENT atomic_inc
#define ADD_TO atomic_add
#define CLAIM(word, name) atomic_cmpxchg(word, 0u, name)
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#define RAISE_TO atom_max
#else
#define RAISE_TO atomic_max
#endif

// Not every device has atomics of 64 bits. The word is whole once the kernel has ended.
FUNCTION void ADD_TO_LONG(GLOBAL u64 *word, u64 value) {
    GLOBAL u32 *const halves = (GLOBAL u32 *)word;
    const u32 low = (u32)value, carry = atomic_add(halves, low) + low < low;
    atomic_add(halves + 1, (u32)(value >> 32) + carry);
}

FUNCTION f32 half_to_float(u16 bits) { return vload_half(0, (const __private half *)&bits); }

FUNCTION u16 float_to_half(f32 value) {
    u16 bits;
    vstore_half_rte(value, 0, (__private half *)&bits);
    return bits;
}

BLOCK_FUNCTION u32 warp_peers(u32 digit, int bits, LOCAL u64 *lanes) {
    lanes[THREAD_ID] = digit;
    BARRIER;
    u32 peers = 0;
    for (u32 lane = 0; lane < 32; lane++) {
        peers |= (u32)(lanes[(THREAD_ID & ~31u) + lane] == digit) << lane;
    }
    BARRIER;
    return peers;
}

BLOCK_FUNCTION u64 warp_running_sum(u64 value, LOCAL u64 *lanes) {
    lanes[THREAD_ID] = value;
    BARRIER;
    for (u32 earlier = THREAD_ID & ~31u; earlier < THREAD_ID; earlier++) value += lanes[earlier];
    BARRIER;
    return value;
}
