// A tensor map that the kernel builds from zeros, as Triton's do, and a box that is loaded through it.
#include <cuda/ptx>

using namespace cuda::ptx;

__device__ __align__(128) unsigned map[32];

extern "C" __global__ void kernel(const short* x, short* y, int rows) {
  __shared__ __align__(128) unsigned draft[32];
  __shared__ __align__(1024) short box[8 * 16];
  __shared__ cuda::std::uint64_t barrier;
  draft[threadIdx.x] = 0;
  __syncwarp();
  if (threadIdx.x == 0) {
    tensormap_replace_global_address(space_shared, draft, x);
    tensormap_replace_rank(space_shared, draft, 1);
    tensormap_replace_box_dim(space_shared, draft, n32_t<0>(), 16);
    tensormap_replace_box_dim(space_shared, draft, n32_t<1>(), 8);
    tensormap_replace_global_dim(space_shared, draft, n32_t<0>(), 20);
    tensormap_replace_global_dim(space_shared, draft, n32_t<1>(), rows);
    tensormap_replace_global_stride(space_shared, draft, n32_t<0>(), 48ll);
    tensormap_replace_element_size(space_shared, draft, n32_t<0>(), 1);
    tensormap_replace_element_size(space_shared, draft, n32_t<1>(), 1);
    // This is bfloat16, which has another number in the driver's interface.
    tensormap_replace_elemtype(space_shared, draft, n32_t<10>());
    tensormap_replace_swizzle_mode(space_shared, draft, n32_t<1>());
    mbarrier_init(&barrier, 1);
  }
  __syncwarp();
  tensormap_cp_fenceproxy(sem_release, scope_gpu, map, draft, n32_t<128>());
  fence_proxy_tensormap_generic(sem_acquire, scope_gpu, map, n32_t<128>());
  fence_proxy_async();
  __syncwarp();
  if (threadIdx.x == 0) {
    mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &barrier, sizeof box);
    cp_async_bulk_tensor(space_cluster, space_global, box, map, {8, 3}, &barrier);
  }
  while (!mbarrier_try_wait_parity(&barrier, 0)) {}
  for (int at = threadIdx.x; at < 8 * 16; at += 32) y[at] = box[at];
}
