// The types and scalar functions that generated code uses. Integers wrap around and nothing traps, as in NumPy.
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

#define GENERIC_FUNCTION template <class T> __device__ inline T
#define DEVICE_FUNCTION static __device__ __noinline__ void

GENERIC_FUNCTION maximum(T a, T b) { return a > b || a != a ? a : b; }
GENERIC_FUNCTION minimum(T a, T b) { return a < b || a != a ? a : b; }
GENERIC_FUNCTION strong_multiply(T a, T b) { const T c = a * b; return c != c && (a == 0 || b == 0) ? (T)0 : c; }
GENERIC_FUNCTION strong_divide(T a, T b) { const T c = a / b; return c != c && (a == 0 || 1 / b == 0) ? (T)0 : c; }
GENERIC_FUNCTION wrapping_add(T a, T b) { return (T)((u64)a + (u64)b); }
GENERIC_FUNCTION wrapping_subtract(T a, T b) { return (T)((u64)a - (u64)b); }
GENERIC_FUNCTION wrapping_multiply(T a, T b) { return (T)((u64)a * (u64)b); }
GENERIC_FUNCTION negative(T a) { return wrapping_subtract((T)0, a); }
GENERIC_FUNCTION absolute(T a) { return a < 0 ? negative(a) : a; }
template <class T> __device__ inline bool would_trap(T divisor) {
  return divisor == 0 || ((T)-1 < 0 && divisor == (T)-1);
}
GENERIC_FUNCTION quotient(T a, T b) { return would_trap(b) ? negative(a) : (T)(a / b); }
GENERIC_FUNCTION integer_remainder(T a, T b) { return would_trap(b) ? (T)0 : (T)(a % b); }
GENERIC_FUNCTION left_shift(T a, T b) { return (u64)b < 8 * sizeof(T) ? (T)((u64)a << b) : (T)0; }
GENERIC_FUNCTION right_shift(T a, T b) { return (u64)b < 8 * sizeof(T) ? (T)(a >> b) : (T)(a < 0 ? -1 : 0); }

__device__ inline bool add_overflows(i64 a, i64 b) { i64 sum = wrapping_add(a, b); return ((a ^ sum) & (b ^ sum)) < 0; }
__device__ inline bool subtract_overflows(i64 a, i64 b) { return ((a ^ b) & (a ^ wrapping_subtract(a, b))) < 0; }
__device__ inline bool multiply_overflows(i64 a, i64 b) { return __mul64hi(a, b) != wrapping_multiply(a, b) >> 63; }

// A product of sizes, which saturates at a byte count that exceeds the memory of any device.
__device__ inline i64 saturating_multiply(i64 a, i64 b) {
  return (f64)a * (f64)b < 1e18 ? a * b : 1000000000000000000LL;
}

// The sort order, in which NaN is last.
template <class T> __device__ inline bool is_before(T a, T b) { return a < b || (b != b && a == a); }
template <class T> __device__ inline bool sorts_before(const T* keys, i64 i, i64 j) {
  const T a = keys[i], b = keys[j];
  return i < j ? !is_before(b, a) : is_before(a, b);
}

// Returns whether the capacity of `buffer` is less than `bytes`. If so, its third word records `bytes` for the host.
__device__ inline bool lacks_capacity(i64* buffer, i64 bytes) {
  if (bytes <= buffer[1]) return false;
  buffer[2] = maximum(buffer[2], bytes);
  return true;
}

// One pass of a stable merge sort. `order` holds indices of `keys`, in sorted runs of `run_length`. Returns the index
// of element `i` after `fan_in` runs have been merged.
template <class T>
__device__ inline i64 find_merged_index(const T* keys, const i64* order, i64 length, i64 run_length, i64 fan_in, i64 i) {
  const T key = keys[order[i]];
  const i64 first = i - i % (run_length * fan_in);
  const i64 end = minimum(first + run_length * fan_in, length);
  const i64 own_run_start = i - i % run_length;
  i64 merged_index = first + i - own_run_start;
  for (i64 start = first; start < end; start += run_length) {
    i64 low = start, high = start == own_run_start ? start : minimum(start + run_length, end);
    while (low < high) {
      const i64 middle = (low + high) >> 1;
      const T other = keys[order[middle]];
      if (start < own_run_start ? !is_before(key, other) : is_before(other, key)) low = middle + 1;
      else high = middle;
    }
    merged_index += low - start;
  }
  return merged_index;
}
