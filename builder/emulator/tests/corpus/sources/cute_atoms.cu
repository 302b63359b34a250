// C = A B^T by one warp, for each of several mma shapes. CuTe decides which element is in which register.
#include <cute/tensor.hpp>

using namespace cute;
constexpr int M = 16, N = 8, K = 32;

template <int Rows, int Columns>
using RowMajor = Layout<Shape<Int<Rows>, Int<Columns>>, Stride<Int<Columns>, _1>>;

template <class Atom, class Load = DefaultCopy>
__device__ void multiply(const int* a, const int* b, int* c) {
  auto mma = make_tiled_mma(Atom{});
  using T = typename decltype(mma)::ValTypeA;
  alignas(16) __shared__ char bytes[(M + N) * K * sizeof(T)];
  auto sa = make_tensor(make_smem_ptr<T>(bytes), RowMajor<M, K>{});
  auto sb = make_tensor(sa.data() + M * K, RowMajor<N, K>{});
#pragma unroll 1
  for (int i = threadIdx.x; i < (M + N) * K; i += 32) sa.data()[i] = T(float(i < M * K ? a[i] : b[i - M * K]));
  __syncwarp();

  auto thread = mma.get_slice(threadIdx.x);
  auto fa = thread.partition_fragment_A(sa);
  auto fb = thread.partition_fragment_B(sb);
  copy(thread.partition_A(sa), fa);
  auto load = make_tiled_copy_B(Copy_Atom<Load, T>{}, mma);
  auto loader = load.get_slice(threadIdx.x);
  copy(load, loader.partition_S(sb), loader.retile_D(fb));
  auto out = thread.partition_C(make_tensor(c, RowMajor<M, N>{}));
  auto sums = thread.make_fragment_C(out);
  clear(sums);
  gemm(mma, fa, fb, sums);
  for (int i = 0; i < size(out); ++i) out(i) = int(sums(i));
}

extern "C" __global__ void kernel(const int* a, const int* b, int* c) {
  c += blockIdx.x * M * N;
  switch (blockIdx.x) {
    case 0: return multiply<SM80_16x8x8_F32BF16BF16F32_TN, SM75_U32x1_LDSM_N>(a, b, c);
    case 1: return multiply<SM80_16x8x16_F32F16F16F32_TN, SM75_U32x2_LDSM_N>(a, b, c);
    case 2: return multiply<SM80_16x8x4_F32TF32TF32F32_TN>(a, b, c);
    case 3: return multiply<SM80_16x8x16_S32S8S8S32_TN>(a, b, c);
    case 4: return multiply<SM80_16x8x32_S32S8S8S32_TN>(a, b, c);
    case 5: return multiply<SM80_8x8x16_S32S8S8S32_TN>(a, b, c);
    case 6: return multiply<SM90_16x8x8_F64F64F64F64_TN>(a, b, c);
  }
}
