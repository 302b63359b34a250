// Which lane holds which element of a wmma fragment. The ISA leaves that open, and kernels rely on it anyway.
#include <mma.h>

using namespace nvcuda::wmma;

template <class Use, int M, int N, class T, class Layout = void, class... Order>
__device__ void show(const T* x, short*& y, Order... order) {
  fragment<Use, M, N, 16, T, Layout> held;
  load_matrix_sync(held, x, 32, order...);
  for (int i = 0; i < held.num_elements; i++, y += 32) y[threadIdx.x] = held.x[i];
}

extern "C" __global__ void kernel(const half* h, const float* f, short* y) {
  show<matrix_a, 16, 16, half, row_major>(h, y);
  show<matrix_b, 16, 16, half, col_major>(h, y);
  show<accumulator, 16, 16>(f, y, mem_row_major);
  show<accumulator, 16, 16>(h, y, mem_row_major);
  show<accumulator, 32, 8>(f, y, mem_row_major);
  show<accumulator, 8, 32>(f, y, mem_col_major);
  show<accumulator, 8, 32>(h, y, mem_col_major);
}
