// What CUDA's own headers expand to, with virtual functions and with addresses in the initialisers of variables.
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda_fp16.h>

struct Step {
  __device__ virtual int after(int value) const = 0;
};
struct Add : Step {
  int amount;
  __device__ Add(int amount) : amount(amount) {}
  __device__ int after(int value) const override { return value + amount; }
};
struct Square : Step {
  __device__ int after(int value) const override { return value * value; }
};

__device__ int negated(int value) { return -value; }
__device__ int halved(int value) { return value / 2; }
__device__ int (*functions[2])(int) = {negated, halved};
__device__ int squares[4] = {0, 1, 4, 9};
__device__ int* second = squares + 1;
__device__ const char* words[2] = {"even", "odd"};
__constant__ int constant;

extern "C" __global__ void kernel(const int* x, const half* powers, int* y, half* exponentials) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ int tile[64];
  int t = threadIdx.x, own = x[t];
  if (t == 0) init(&barrier, 64);
  __syncthreads();
  tile[t] = own;
  if (t < 32) barrier.arrive_and_wait();
  else barrier.arrive_and_drop();
  if (t < 32) barrier.arrive_and_wait(), own += tile[t + 32];
  if (own < 0) printf("%d is negative\n", own);

  Add add(t);
  Square square;
  const Step* step = own % 2 ? (Step*)&add : &square;
  const void* places[] = {x, tile, &add, &constant};
  const void* place = places[t % 4];
  y += 5 * t;
  y[0] = step->after(own);
  y[1] = functions[t % 2](own);
  y[2] = second[t % 3] + words[t % 2][1];
  y[3] = __isGlobal(place) + 2 * __isShared(place) + 4 * __isLocal(place) + 8 * __isConstant(place);
  y[4] = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block()).shfl(own, 3);
  exponentials[t] = hexp(powers[t]);
}
