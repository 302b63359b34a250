// Ordinary CUDA C++: calls, local arrays, constant memory, wide integers, the maths library and shared atomics.
#include <cuda_fp16.h>

__constant__ int primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};

struct Division {
  int quotient, remainder;
};

__device__ __noinline__ Division divide(int a, int b) { return {a / b, a % b}; }

__device__ __noinline__ void sort(int* values, int count) {
  for (int i = 1; i < count; ++i)
    for (int j = i; j > 0 && values[j - 1] > values[j]; --j) {
      int moved = values[j];
      values[j] = values[j - 1];
      values[j - 1] = moved;
    }
}

extern "C" __global__ void kernel(const int* x, int* y) {
  __shared__ int histogram[8];
  int t = threadIdx.x, own = x[t], window[7];
  if (t < 8) histogram[t] = 0;
  int even = __syncthreads_count(own % 2 == 0);
  atomicAdd(histogram + own % 8, 1);
  __syncthreads();
  for (int i = 0; i < 7; ++i) window[i] = x[(t + i) % 64];
  sort(window, 7);
  Division parts = divide(-own, primes[t % 8]);
  unsigned long long big = 0x9E3779B97F4A7C15ull * own;
  __half2 halves = __floats2half2_rn(own, t);

  y += 12 * t;
  y[0] = even;
  y[1] = histogram[t % 8];
  y[2] = window[t % 7];
  y[3] = parts.quotient * 100 + parts.remainder;
  y[4] = ((unsigned __int128)big * big + ((unsigned __int128)big << 40)) >> 100;
  y[5] = lrintf(100 * expf(own / 256.f));
  y[6] = lrintf(100 * logf(own + 1.f));
  y[7] = lrintf(100 * sinf(own));
  y[8] = lrint(1e6 * tanh(own / 500.0));
  y[9] = lrint(1e4 * pow(own, 0.75));
  y[10] = __half2int_rn(__high2half(__hgt2(__lowhigh2highlow(halves), __float2half2_rn(500))));
  y[11] = __match_any_sync(~0u, own % 3);
}
