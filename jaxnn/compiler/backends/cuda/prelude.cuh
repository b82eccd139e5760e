// What every generated kernel needs. GROUP_SIZE, SHARED_WORDS and SCRATCH_WORDS are defined first.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

constexpr i32 WARP_SIZE = 32;
constexpr i32 BLOCK_SIZE = GROUP_SIZE < WARP_SIZE ? WARP_SIZE : GROUP_SIZE;
constexpr i32 RUNS_PER_BLOCK = BLOCK_SIZE / GROUP_SIZE;
constexpr i32 SHUFFLE_WIDTH = GROUP_SIZE < WARP_SIZE ? GROUP_SIZE : WARP_SIZE;
constexpr i32 WARP_COUNT = BLOCK_SIZE / WARP_SIZE;

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK_SIZE)
#ifndef DECLARE_SHARED
#define DECLARE_SHARED(name, word_count) __shared__ u32 name[word_count]
#endif

// The runs of a block interleave their words, so that its threads access consecutive addresses.
#define BEGIN_RUN(run_count, all_scratch)                                                     \
  const i32 slot = threadIdx.x / GROUP_SIZE, thread = threadIdx.x % GROUP_SIZE;               \
  const i32 run = blockIdx.x * RUNS_PER_BLOCK + slot;                                         \
  if (run >= (run_count)) return;                                                             \
  DECLARE_SHARED(block_memory, SHARED_WORDS * RUNS_PER_BLOCK + 2 * WARP_COUNT);               \
  u32* const shared = block_memory + slot;                                                    \
  u32* const warp_totals = block_memory + SHARED_WORDS * RUNS_PER_BLOCK;                      \
  u32* const scratch = all_scratch + u64(blockIdx.x) * RUNS_PER_BLOCK * SCRATCH_WORDS + slot; \
  const u32 mask = ~0u >> (WARP_SIZE - SHUFFLE_WIDTH) << (slot * SHUFFLE_WIDTH)

#define SYNC_GROUP() (GROUP_SIZE > WARP_SIZE ? __syncthreads() : __syncwarp(mask))
#define REDUCE_GROUP(T, value, combined) \
  reduce_group<T>(value, [](T a, T b) -> T { return combined; }, mask, thread, warp_totals)

template <class T> constexpr bool is_float = T(0.5) > T(0) && T(0.5) < T(1);
template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> constexpr u32 bit_count = 8 * sizeof(T);
template <class T> constexpr u64 all_bits = ~0ULL >> (64 - bit_count<T>);
template <class T> constexpr T max_integer = T(all_bits<T> >> is_signed<T>);
template <class T> constexpr T min_integer = T(is_signed<T> ? ~(all_bits<T> >> 1) : 0);

template <class To, class From> DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Every element takes whole words. Otherwise the elements of two runs could share one.
template <class T> DEVICE T load(const u32* arena, i32 start, i32 index) {
  if constexpr (sizeof(T) == 8) {
    const u32* words = arena + (start + 2 * index) * RUNS_PER_BLOCK;
    return bit_cast<T>(words[0] | u64(words[RUNS_PER_BLOCK]) << 32);
  } else if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(arena[(start + index) * RUNS_PER_BLOCK]);
  } else {
    return T(arena[(start + index) * RUNS_PER_BLOCK]);
  }
}

template <class T> DEVICE void store(u32* arena, i32 start, i32 index, T value) {
  if constexpr (sizeof(T) == 8) {
    u32* words = arena + (start + 2 * index) * RUNS_PER_BLOCK;
    words[0] = u32(bit_cast<u64>(value));
    words[RUNS_PER_BLOCK] = u32(bit_cast<u64>(value) >> 32);
  } else if constexpr (sizeof(T) == 4) {
    arena[(start + index) * RUNS_PER_BLOCK] = bit_cast<u32>(value);
  } else {
    arena[(start + index) * RUNS_PER_BLOCK] = u32(value);
  }
}

// Every thread gets the same bits, so control flow that depends on the result stays uniform.
template <class T, class Combine>
DEVICE T reduce_group(T value, Combine combine, u32 mask, i32 thread, u32* warp_totals) {
#pragma unroll
  for (i32 step = SHUFFLE_WIDTH / 2; step > 0; step /= 2) {
    value = combine(value, T(__shfl_xor_sync(mask, +value, step, SHUFFLE_WIDTH)));
  }
  if constexpr (GROUP_SIZE <= WARP_SIZE) {
    return T(__shfl_sync(mask, +value, 0, SHUFFLE_WIDTH));
  } else {
    if (thread % WARP_SIZE == 0) store<T>(warp_totals, 0, thread / WARP_SIZE, value);
    __syncthreads();
    value = load<T>(warp_totals, 0, 0);
#pragma unroll
    for (i32 warp = 1; warp < WARP_COUNT; warp++) value = combine(value, load<T>(warp_totals, 0, warp));
    __syncthreads();
    return value;
  }
}

template <class T> DEVICE i32 clamp_index(T index, i32 maximum) {
  if constexpr (sizeof(T) == 8) {
    return index <= T(0) ? 0 : index > T(maximum) ? maximum : i32(index);
  } else {
    return index <= T(0) ? 0 : u32(index) > u32(maximum) ? maximum : i32(index);
  }
}

template <class To, class From> DEVICE To convert_saturating(From x) {
  if (x != x) return 0;
  if (x <= From(min_integer<To>)) return min_integer<To>;
  return x >= From(max_integer<To>) ? max_integer<To> : To(x);
}

// A key has JAX's first word in its low half, as in memory.
DEVICE u64 make_key(u32 first, u32 second) { return first | u64(second) << 32; }

template <class T> DEVICE T extract_bits(u64 key) {
  return T(sizeof(T) == 8 ? key << 32 | key >> 32 : key ^ key >> 32);
}

// Threefry-2x32 with 20 rounds (Salmon and others, 2011), of the block (0, counter).
__device__ __noinline__ static u64 threefry(u64 key, u32 counter) {
  const u32 words[] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1BD11BDAu};
  const i32 rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  u32 a = words[0], b = words[1] + counter;
#pragma unroll
  for (i32 injection = 1; injection <= 5; injection++) {
#pragma unroll
    for (i32 round = 0; round < 4; round++) {
      const i32 rotation = rotations[1 - injection % 2][round];
      a += b;
      b = (b << rotation | b >> (32 - rotation)) ^ a;
    }
    a += words[injection % 3];
    b += words[(injection + 1) % 3] + injection;
  }
  return make_key(a, b);
}

// JAX's primitives, where C++ leaves the result undefined or defines another.
namespace lax {

template <class T> DEVICE T neg(T x) {
  if constexpr (is_float<T>) return -x;
  else return T(0 - u64(x));
}

template <class T> DEVICE T abs(T x) {
  if constexpr (!is_float<T>) return x < T(0) ? neg(x) : x;
  else if constexpr (sizeof(T) == 4) return fabsf(x);
  else return fabs(x);
}

template <class T> DEVICE T sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }
template <class T> DEVICE bool is_finite(T x) { return isfinite(x); }

// NaN propagates, and −0 is less than 0.
template <class T> DEVICE T max(T a, T b) {
  if constexpr (is_float<T>) return a == b ? (signbit(a) ? b : a) : a > b || a != a ? a : b;
  else return a > b ? a : b;
}

template <class T> DEVICE T min(T a, T b) {
  if constexpr (is_float<T>) return a == b ? (signbit(a) ? a : b) : a < b || a != a ? a : b;
  else return a < b ? a : b;
}

template <class T> DEVICE T div(T a, T b) {
  if (b == T(0)) return T(-1);
  return is_signed<T> && b == T(-1) ? neg(a) : T(a / b);
}

template <class T> DEVICE T rem(T a, T b) {
  if constexpr (!is_float<T>) return b == T(0) ? a : is_signed<T> && b == T(-1) ? T(0) : T(a % b);
  else if constexpr (sizeof(T) == 4) return fmodf(a, b);
  else return fmod(a, b);
}

template <class T> DEVICE u64 to_unsigned(T x) { return u64(x) & all_bits<T>; }

template <class T> DEVICE T shift_left(T x, T count) {
  return to_unsigned(count) < bit_count<T> ? T(u64(x) << count) : T(0);
}

template <class T> DEVICE T shift_right_logical(T x, T count) {
  return to_unsigned(count) < bit_count<T> ? T(to_unsigned(x) >> count) : T(0);
}

template <class T> DEVICE T shift_right_arithmetic(T x, T count) {
  const i64 extended = i64(u64(x) << (64 - bit_count<T>)) >> (64 - bit_count<T>);
  return T(extended >> (to_unsigned(count) < bit_count<T> ? u32(count) : 63u));
}

template <class T> DEVICE T population_count(T x) { return T(__popcll(to_unsigned(x))); }
template <class T> DEVICE T clz(T x) { return T(__clzll(to_unsigned(x)) - (64 - bit_count<T>)); }

// An integer in the total order of its argument, from −NaN through −0 and 0 to NaN.
template <class T> DEVICE auto to_total_order(T x) {
  if constexpr (!is_float<T>) {
    return x;
  } else if constexpr (sizeof(T) == 4) {
    const i32 bits = bit_cast<i32>(x);
    return bits < 0 ? bits ^ max_integer<i32> : bits;
  } else {
    const i64 bits = bit_cast<i64>(x);
    return bits < 0 ? bits ^ max_integer<i64> : bits;
  }
}

template <class T> DEVICE bool eq_to(T a, T b) { return to_total_order(a) == to_total_order(b); }
template <class T> DEVICE bool le_to(T a, T b) { return to_total_order(a) <= to_total_order(b); }
template <class T> DEVICE bool lt_to(T a, T b) { return to_total_order(a) < to_total_order(b); }

}  // namespace lax
