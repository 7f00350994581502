// Collective operations of a thread block. All of its threads must make each call.
constexpr u32 THREADS = 256, WARP = 32;
__shared__ u64 exchange[THREADS];

// Reduces `x` over LANES threads whose indices differ by STRIDE. The first of them gets the result.
template <u32 LANES, u32 STRIDE, class T, class Combine>
__device__ inline T reduce_across_threads(T x, Combine combine) {
  for (u32 distance = STRIDE; distance < LANES * STRIDE && distance < WARP; distance *= 2) {
    x = combine(x, (T)__shfl_xor_sync(~0u, +x, distance));
  }
  if constexpr (LANES * STRIDE > WARP) {
    constexpr u32 STEP = STRIDE > WARP ? STRIDE : WARP;
    T* const own_element = (T*)exchange + threadIdx.x;
    *own_element = x;
    __syncthreads();
    if (threadIdx.x / STRIDE % LANES == 0) {
      for (u32 distance = STEP; distance < LANES * STRIDE; distance += STEP) x = combine(x, own_element[distance]);
    }
    __syncthreads();
  }
  return x;
}

// Returns the sum of `x` over the threads before this one, plus the sum of `base` over all threads.
template <class T, class Add> __device__ inline T scan_exclusive(T x, T base, Add add) {
  T prefix = -(T)0;
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    const T other = (T)__shfl_xor_sync(~0u, +x, distance);
    if (threadIdx.x & distance) prefix = add(other, prefix);
    x = add(x, other);
    base = add(base, (T)__shfl_xor_sync(~0u, +base, distance));
  }
  T* const sums = (T*)exchange;
  if (threadIdx.x % WARP == 0) sums[threadIdx.x] = x, sums[threadIdx.x + 1] = base;
  __syncthreads();
  for (u32 first = 0; first < THREADS; first += WARP) {
    prefix = add(prefix, first + WARP <= threadIdx.x ? add(sums[first], sums[first + 1]) : sums[first + 1]);
  }
  __syncthreads();
  return prefix;
}

// A square tile of a matmul. `a(i, k)` and `b(j, k)` return the factors, or 0 out of bounds, and `epilogue(i, j, sum)`
// receives the results. The inner axis is split among four groups of threads, and each thread has 4 by 4 accumulators.
constexpr u32 TILE = 32, DEPTH = 64, GROUPS = 4, LOADS = TILE * DEPTH / THREADS;
struct alignas(16) Float4 { f32 elements[4]; };
__shared__ Float4 panels[2][DEPTH][TILE / 4 + 1];

// Adjacent threads load adjacent elements, and store them in different banks.
template <bool ALONG_INNER> __device__ inline u32 get_outer_index() {
  return ALONG_INNER ? threadIdx.x / 8 : threadIdx.x % TILE;
}
template <bool ALONG_INNER> __device__ inline u32 get_inner_index(u32 n) {
  return n * 8 + (ALONG_INNER ? threadIdx.x % 8 : threadIdx.x / TILE);
}

template <bool A_ALONG_INNER, bool B_ALONG_INNER, class A, class B, class Epilogue>
__device__ inline void multiply_tile(u32 inner, A a, B b, Epilogue epilogue) {
  const u32 group = threadIdx.x / (THREADS / GROUPS), row = threadIdx.x / 8 % 8, column = threadIdx.x % 8;
  f32 next[2][LOADS];
  Float4 sums[4] = {};
  const auto load = [&](u32 start) {
#pragma unroll
    for (u32 n = 0; n < LOADS; n++) {
      next[0][n] = a(get_outer_index<A_ALONG_INNER>(), start + get_inner_index<A_ALONG_INNER>(n));
      next[1][n] = b(get_outer_index<B_ALONG_INNER>(), start + get_inner_index<B_ALONG_INNER>(n));
    }
  };
  load(0);
#pragma unroll 1
  for (u32 start = 0; start < inner; start += DEPTH) {
    for (u32 n = 0; n < LOADS; n++) {
      ((f32*)panels[0][get_inner_index<A_ALONG_INNER>(n)])[get_outer_index<A_ALONG_INNER>()] = next[0][n];
      ((f32*)panels[1][get_inner_index<B_ALONG_INNER>(n)])[get_outer_index<B_ALONG_INNER>()] = next[1][n];
    }
    load(start + DEPTH);  // the barrier prevents the compiler from delaying this prefetch
    __syncthreads();
#pragma unroll
    for (u32 k = 0; k < DEPTH; k += GROUPS) {
      const Float4 left = panels[0][k + group][row], right = panels[1][k + group][column];
      for (u32 i = 0; i < 4; i++) {
        for (u32 j = 0; j < 4; j++) sums[i].elements[j] = fmaf(left.elements[i], right.elements[j], sums[i].elements[j]);
      }
    }
    __syncthreads();
  }
  const auto partial = (Float4(*)[TILE][TILE / 4])panels;
  for (u32 i = 0; i < 4; i++) partial[group][4 * row + i][column] = sums[i];
  __syncthreads();
  for (u32 n = 0; n < TILE * TILE; n += THREADS) {
    const f32* const parts = (f32*)panels + n + threadIdx.x;
    f32 sum = parts[0];
    for (u32 other = 1; other < GROUPS; other++) sum += parts[other * TILE * TILE];
    epilogue((n + threadIdx.x) / TILE, threadIdx.x % TILE, sum);
  }
  __syncthreads();
}

// Overwrites `b` with the solution of `a @ x == b`, by Gaussian elimination with partial pivoting. Overwrites `a` too.
template <class T> __device__ inline void solve_system(T* a, T* b, i64 size, i64 columns, T nan) {
  bool is_singular = false;
  for (i64 k = 0; k < size; k++) {
    i64 pivot = k;
    for (i64 row = k + 1; row < size; row++) {
      if (fabs((f64)a[row * size + k]) > fabs((f64)a[pivot * size + k])) pivot = row;
    }
    is_singular |= a[pivot * size + k] == 0;
    __syncthreads();
    for (i64 j = threadIdx.x; j < size + columns; j += blockDim.x) {
      T* const x = j < size ? a + j : b + j - size;
      const i64 stride = j < size ? size : columns;
      const T swapped = x[k * stride];
      x[k * stride] = x[pivot * stride];
      x[pivot * stride] = swapped;
    }
    __syncthreads();
    const i64 right = size - k - 1, width = right + columns;
    for (i64 i = threadIdx.x; i < right * width; i += blockDim.x) {
      const i64 row = k + 1 + i / width, j = i % width, stride = j < right ? size : columns;
      T* x = j < right ? a + k + 1 + j : b + j - right;
      x[row * stride] -= a[row * size + k] / a[k * size + k] * x[k * stride];
    }
    __syncthreads();
  }
  for (i64 k = size - 1; k >= 0; k--) {
    for (i64 j = threadIdx.x; j < columns; j += blockDim.x) {
      b[k * columns + j] = is_singular ? nan : b[k * columns + j] / a[k * size + k];
    }
    __syncthreads();
    for (i64 i = threadIdx.x; i < k * columns; i += blockDim.x) {
      b[i] -= a[i / columns * size + k] * b[k * columns + i % columns];
    }
    __syncthreads();
  }
}
