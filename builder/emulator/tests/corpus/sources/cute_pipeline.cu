// C = A B^T for one 64 x 32 tile of each batch. The pipeline, the barriers, the TMA calls and the wgmma
// descriptors are CUTLASS's own: a producer warpgroup feeds a consumer through two unswizzled K-major stages.
#include <cute/tensor.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>
#include <cutlass/pipeline/sm90_pipeline.hpp>

using namespace cute;
using Pipeline = cutlass::PipelineTmaAsync<2>;
constexpr int M = 64, N = 32, K = 16;

struct alignas(64) Map {
  char bytes[128];
};

struct Storage {
  alignas(128) half_t a[2 * M * K];
  alignas(128) half_t b[2 * N * K];
  Pipeline::SharedStorage pipeline;
};

// Each stage holds two boxes of 8 values of k, one after the other.
template <int Rows>
using Stages = Layout<Shape<Int<Rows>, Shape<_8, _2>, _2>, Stride<_8, Stride<_1, Int<8 * Rows>>, Int<K * Rows>>>;

extern "C" __global__ void __launch_bounds__(256, 2)
    kernel(const __grid_constant__ Map a, const __grid_constant__ Map b, float* c, int steps) {
  alignas(128) __shared__ char bytes[sizeof(Storage)];
  auto& storage = *reinterpret_cast<Storage*>(bytes);
  bool produces = threadIdx.x < 128;
  Pipeline::Params params;
  params.transaction_bytes = (M + N) * K * sizeof(half_t);
  params.role = produces ? Pipeline::ThreadCategory::Producer : Pipeline::ThreadCategory::Consumer;
  params.is_leader = threadIdx.x == 0;
  params.num_consumers = 128;
  Pipeline pipeline(storage.pipeline, params, Shape<_1, _1, _1>{});
  __syncthreads();

  if (produces) {
    cutlass::arch::warpgroup_reg_dealloc<40>();
    cutlass::arch::NamedBarrier::arrive(256, 1);
    if (threadIdx.x >= 32 || !elect_one_sync()) return;
    prefetch_tma_descriptor(reinterpret_cast<const TmaDescriptor*>(&a));
    auto state = cutlass::make_producer_start_state<Pipeline>();
    auto hint = uint64_t(TMA::CacheHintSm90::EVICT_NORMAL);
    for (int step = 0; step < steps; ++step, ++state) {
      pipeline.producer_acquire(state);
      auto* barrier = pipeline.producer_get_barrier(state);
      for (int half = 0; half < 2; ++half) {
        int box = 2 * state.index() + half, k = step * K + 8 * half;
        SM90_TMA_LOAD_3D::copy(&a, barrier, hint, storage.a + box * 8 * M, k, 0, blockIdx.x);
        SM90_TMA_LOAD_2D::copy(&b, barrier, hint, storage.b + box * 8 * N, k, 0);
      }
    }
    pipeline.producer_tail(state);
    return;
  }

  cutlass::arch::warpgroup_reg_alloc<216>();
  cutlass::arch::NamedBarrier::sync(256, 1);
  auto mma = make_tiled_mma(SM90_64x32x16_F32F16F16_SS<GMMA::Major::K, GMMA::Major::K>{});
  auto thread = mma.get_slice(threadIdx.x - 128);
  auto fa = thread.partition_fragment_A(make_tensor(make_smem_ptr(storage.a), Stages<M>{}));
  auto fb = thread.partition_fragment_B(make_tensor(make_smem_ptr(storage.b), Stages<N>{}));
  auto out = thread.partition_C(make_tensor(c + blockIdx.x * M * N, Layout<Shape<Int<M>, Int<N>>, Stride<Int<N>, _1>>{}));
  auto sums = thread.make_fragment_C(out);
  Pipeline::PipelineState state;
  mma.accumulate_ = GMMA::ScaleOut::Zero;
  for (int step = 0; step < steps; ++step, ++state) {
    pipeline.consumer_wait(state, pipeline.consumer_try_wait(state));
    warpgroup_fence_operand(sums);
    warpgroup_arrive();
    gemm(mma, fa(_, _, _, state.index()), fb(_, _, _, state.index()), sums);
    mma.accumulate_ = GMMA::ScaleOut::One;
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    pipeline.consumer_release(state);
  }
  copy(sums, out);
}
