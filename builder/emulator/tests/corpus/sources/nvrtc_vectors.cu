// Vector atomics, 128-bit values, vector registers, cache policies and movmatrix.
extern "C" __global__ void kernel(const uint4* x, float4* singles, uint4* halves, unsigned __int128* wide, uint4* y) {
  int t = threadIdx.x;
  uint4 own = x[t], got;
  atomicAdd(singles + t % 4, make_float4(t, 1, -2, 0.5f));
  float2 before = atomicAdd((float2*)(singles + 4) + t, make_float2(t, 3));
  y[t] = make_uint4(before.x, before.y, 0, 0);

  // Every lane adds the halves 1 to 8, and then keeps the larger of each bfloat16 and 2, -2, 3 and 0.
  asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %2, %3, %4};" ::"l"(halves), "r"(0x40003C00), "r"(0x44004200),
               "r"(0x46004500), "r"(0x48004700) : "memory");
  asm volatile("atom.global.max.noftz.v2.bf16x2 {%0, %1}, [%2], {%3, %4};" : "=r"(got.x), "=r"(got.y)
               : "l"((uint2*)(halves + 1) + t), "r"(0xC0004000), "r"(0x00004040) : "memory");
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(got.z) : "r"(own.x));
  got.w = 0;
  y[32 + t] = got;

  // The first swap fails in the odd lanes, where only the highest bit differs.
  unsigned __int128 value = *(const unsigned __int128*)(x + t);
  atomicCAS(wide + t, value ^ (unsigned __int128)(t % 2) << 127, ~value);
  *(unsigned __int128*)(y + 64 + t) = atomicExch(wide + t, value >> 8);

  asm volatile("{ .reg .v4 .b32 v, w; .reg .v2 .b32 pair; .reg .b64 policy, both;"
               "createpolicy.fractional.L2::evict_last.L2::evict_first.b64 policy, 0.5;"
               "ld.global.L2::cache_hint.v4.b32 v, [%1], policy; mov.v4.b32 w, v; add.u32 w.x, v.g, v.w;"
               "mov.v2.b32 pair, {v.z, v.y}; mov.b64 both, pair; mov.b64 {w.y, w.z}, both;"
               "createpolicy.range.global.L2::evict_first.b64 policy, [%0], 16, 16;"
               "st.global.L2::cache_hint.v4.b32 [%0], w, policy; }" ::"l"(y + 96 + t), "l"(x + t) : "memory");
}
