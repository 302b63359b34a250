// The rarer instructions on words, each with the same three operands.
#define RUN(text) asm("{ " text "; }" : "=r"(y[32 * row++ + threadIdx.x]) : "r"(a), "r"(b), "r"(c), "r"(p), "r"(q))

extern "C" __global__ void kernel(const unsigned* x, unsigned* y) {
  unsigned a = x[threadIdx.x], b = x[32 + threadIdx.x], c = x[64 + threadIdx.x], p = b % 40, q = c % 40, row = 0;
  RUN("sad.s32 %0, %1, %2, %3");
  RUN("sad.u32 %0, %1, %2, %3");
  RUN("mad.hi.sat.s32 %0, %1, %2, %3");
  RUN("max.relu.s32 %0, %1, %2");
  RUN("add.u16x2 %0, %1, %2");
  RUN("min.relu.s16x2 %0, %1, %2");
  RUN("max.u16x2 %0, %1, %2");
  RUN("bmsk.clamp.b32 %0, %4, %5");
  RUN("bmsk.wrap.b32 %0, %4, %5");
  RUN("szext.clamp.s32 %0, %1, %4");
  RUN("szext.wrap.u32 %0, %1, %4");
  RUN(".reg .b32 base, n; and.b32 base, %2, 31; shr.s32 n, %3, 28; fns.b32 %0, %1, base, n");
  RUN(".reg .b32 low; and.b32 low, %1, 1; cnot.b32 %0, low");
  RUN("slct.u32.s32 %0, %1, %2, %3");
  RUN("prmt.b32.f4e %0, %1, %2, %3");
  RUN("prmt.b32.b4e %0, %1, %2, %3");
  RUN("prmt.b32.rc8 %0, %1, %2, %3");
  RUN("prmt.b32.ecl %0, %1, %2, %3");
  RUN("prmt.b32.ecr %0, %1, %2, %3");
  RUN("prmt.b32.rc16 %0, %1, %2, %3");
  RUN(".reg .b32 s, t; shr.s32 s, %1, 15; shr.s32 t, %2, 15; cvt.pack.sat.s16.s32 %0, s, t");
  RUN(".reg .b32 s, t; shr.s32 s, %1, 22; shr.s32 t, %2, 22; cvt.pack.sat.u8.s32.b32 %0, s, t, %3");
  RUN(".reg .b32 s, t; shr.s32 s, %1, 27; shr.s32 t, %2, 27; cvt.pack.sat.s4.s32.b32 %0, s, t, %3");
  RUN("vabsdiff4.u32.u32.u32.add %0, %1, %2, %3");
  RUN("vabsdiff2.s32.s32.s32.sat %0, %1, %2, %3");
  RUN("vsub4.s32.s32.s32.sat %0, %1, %2, %3");
  RUN("vadd2.u32.s32.u32.sat %0, %1, %2, %3");
  RUN("vavrg4.s32.s32.s32 %0, %1, %2, %3");
  RUN("vmin4.s32.s32.s32.add %0, %1, %2, %3");
  RUN("vset4.s32.u32.lt %0, %1, %2, %3");
  RUN(".reg .pred odd; .reg .b32 low; and.b32 low, %3, 1; setp.ne.u32 odd, low, 0; "
      "set.lt.xor.u32.s32 %0, %1, %2, !odd");
  RUN(".reg .f32 s, t; cvt.rz.f32.s32 s, %1; cvt.rz.f32.s32 t, %2; min.xorsign.abs.f32 s, s, t; cvt.rzi.s32.f32 %0, s");
}
