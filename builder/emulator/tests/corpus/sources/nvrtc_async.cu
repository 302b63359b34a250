// Reverses 64 vectors, through the asynchronous copies of NVIDIA's C++ libraries.
#include <cuda/barrier>
#include <cuda_pipeline_primitives.h>

extern "C" __global__ void kernel(const int4* x, int4* cut, int4* whole) {
  __shared__ int4 first[64], second[64];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  int t = threadIdx.x;
  if (t == 0) init(&barrier, 64);
  // The last t % 16 bytes are zeros.
  __pipeline_memcpy_async(first + t, x + t, 16, t % 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  cut[t] = first[63 - t];
  cuda::memcpy_async(second + t, x + t, cuda::aligned_size_t<16>(16), barrier);
  barrier.arrive_and_wait();
  whole[t] = second[63 - t];
}
