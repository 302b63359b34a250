// Products through wmma: every shape and type, with operands in global and in shared memory.
#include <cuda_bf16.h>
#include <mma.h>

using namespace nvcuda::wmma;

// The elements from one row or column to the next.
constexpr int STRIDE = 32;

template <int M, int N, int K, class Input, class A, class B, class C, class D, class Stored>
__device__ void product(const Stored* x, const C* z, D* y, layout_t layout) {
  fragment<matrix_a, M, N, K, Input, A> a;
  fragment<matrix_b, M, N, K, Input, B> b;
  fragment<accumulator, M, N, K, C> c;
  fragment<accumulator, M, N, K, D> d;
  load_matrix_sync(a, x, STRIDE);
  load_matrix_sync(b, x + STRIDE, STRIDE);
  load_matrix_sync(c, z, STRIDE, layout);
  mma_sync(d, a, b, c);
  store_matrix_sync(y, d, layout == mem_row_major ? N : M, layout);
}

extern "C" __global__ void kernel(const half* h, const nv_bfloat16* g, const float* f, const signed char* s,
                                  const int* i, float* singles, half* halves, int* integers, double* doubles) {
  __shared__ __align__(32) half tile[33 * STRIDE];
  __shared__ __align__(32) double wide[9 * STRIDE];
#pragma unroll 1
  for (int at = threadIdx.x; at < 33 * STRIDE; at += 32)
    tile[at] = h[at], wide[at % (9 * STRIDE)] = f[at % (9 * STRIDE)];
  __syncwarp();
  using Row = row_major;
  using Col = col_major;
  product<16, 16, 16, half, Row, Col>(tile, f, singles, mem_row_major);
  product<32, 8, 16, half, Col, Row>(h, f, singles + 256, mem_col_major);
  product<8, 32, 16, half, Row, Row>(tile, h, singles + 512, mem_row_major);
  product<16, 16, 16, nv_bfloat16, Col, Col>(g, f, singles + 768, mem_row_major);
  product<8, 32, 16, nv_bfloat16, Col, Col>(g, f, singles + 1024, mem_col_major);
  product<16, 16, 8, precision::tf32, Row, Row>(f, f, singles + 1280, mem_row_major);
  product<16, 16, 16, half, Col, Row>(tile, tile, halves, mem_col_major);
  product<8, 32, 16, half, Row, Col>(h, f, halves + 256, mem_row_major);
  product<16, 16, 16, signed char, Row, Row>(s, i, integers, mem_row_major);
  product<32, 8, 16, unsigned char, Col, Col>((const unsigned char*)s, i, integers + 256, mem_row_major);
  product<8, 32, 16, signed char, Row, Col>(s, i, integers + 512, mem_col_major);
  product<8, 8, 4, double, Col, Row>(wide, wide, doubles, mem_row_major);

  fragment<accumulator, 8, 8, 32, int> nibbles;
  fragment<matrix_a, 8, 8, 32, experimental::precision::s4, Row> a4;
  fragment<matrix_b, 8, 8, 32, experimental::precision::s4, Col> b4;
  load_matrix_sync(a4, s, 2 * STRIDE), load_matrix_sync(b4, s + STRIDE, 2 * STRIDE), fill_fragment(nibbles, 0);
  mma_sync(nibbles, a4, b4, nibbles);
  store_matrix_sync(integers + 768, nibbles, 8, mem_row_major);

  fragment<accumulator, 8, 8, 128, int> bits;
  fragment<matrix_a, 8, 8, 128, experimental::precision::b1, Row> a1;
  fragment<matrix_b, 8, 8, 128, experimental::precision::b1, Col> b1;
  load_matrix_sync(a1, s, 8 * STRIDE), load_matrix_sync(b1, s + STRIDE, 8 * STRIDE), fill_fragment(bits, 0);
  bmma_sync(bits, a1, b1, bits, experimental::bmmaBitOpAND);
  store_matrix_sync(integers + 832, bits, 8, mem_row_major);
}
