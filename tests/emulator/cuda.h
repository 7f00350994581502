// The CUDA built-ins that generated code uses, for a standard C++ compiler.
#define __device__
#define __global__ __attribute__((visibility("default")))
#define __noinline__
#define __shared__ static
#define __launch_bounds__(threads)
#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(sin) UNARY(cos) UNARY(floor)
UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(cbrt) UNARY(exp2) UNARY(log2) UNARY(log10) UNARY(erf) UNARY(erfc)
UNARY(tgamma) UNARY(lgamma)
BINARY(fmod) BINARY(pow) BINARY(copysign) BINARY(atan2) BINARY(hypot)

struct Index { unsigned x; };
extern __attribute__((visibility("default"))) Index threadIdx, blockIdx, blockDim, gridDim;
extern "C" __attribute__((visibility("default"))) void __syncthreads();
extern "C" float fmaf(float, float, float);
template <class T> inline T __shfl_xor_sync(unsigned, T value, unsigned distance) {
  static T values[2][256];  // double-buffered, so that one barrier is enough
  static bool parities[256];
  const bool parity = parities[threadIdx.x] ^= 1;
  values[parity][threadIdx.x] = value;
  __syncthreads();
  return values[parity][threadIdx.x ^ distance];
}
template <class T> inline void atomicAdd(T* address, T value) { *address += value; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
