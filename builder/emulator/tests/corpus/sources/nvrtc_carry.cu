// Chains of extended-precision arithmetic in which a sum follows a difference, or a difference a sum.
#define CHAIN(first, second) \
  asm("{ .reg .u32 t; " first " t, %1, %2; " second " %0, %3, 7; }" : "=r"(*y++) : "r"(a), "r"(b), "r"(c))

extern "C" __global__ void kernel(const unsigned* x, unsigned* y) {
  unsigned a = x[3 * threadIdx.x], b = x[3 * threadIdx.x + 1], c = x[3 * threadIdx.x + 2];
  y += 8 * threadIdx.x;
  CHAIN("add.cc.u32", "addc.u32");
  CHAIN("sub.cc.u32", "subc.u32");
  CHAIN("sub.cc.u32", "addc.u32");
  CHAIN("add.cc.u32", "subc.u32");
  asm("{ .reg .u32 t; sub.cc.u32 t, %1, %2; madc.lo.u32 %0, %3, 3, 7; }" : "=r"(*y++) : "r"(a), "r"(b), "r"(c));
  asm("{ .reg .u32 t; add.cc.u32 t, %1, %2; subc.cc.u32 t, %3, %1; addc.u32 %0, 0, 0; }"
      : "=r"(*y++) : "r"(a), "r"(b), "r"(c));
  asm("{ .reg .u32 t; mad.lo.cc.u32 t, %1, %2, %3; subc.u32 %0, 0, 0; }" : "=r"(*y++) : "r"(a), "r"(b), "r"(c));
  asm("{ .reg .u64 p, q; mov.b64 p, {%1, %3}; mov.b64 q, {%2, %3}; sub.cc.u64 p, p, q; addc.u32 %0, 0, 0; }"
      : "=r"(*y++) : "r"(a), "r"(b), "r"(c));
}
