// Each operation that has directed rounding, towards zero, down and up.
#define DIRECTED(out, name, ...) \
  *out++ = name##_rz(__VA_ARGS__), *out++ = name##_rd(__VA_ARGS__), *out++ = name##_ru(__VA_ARGS__)

extern "C" __global__ void kernel(const double* x, const float* u, double* y, float* v) {
  int t = threadIdx.x;
  double a = x[3 * t], b = x[3 * t + 1], c = x[3 * t + 2];
  y += 24 * t;
  DIRECTED(y, __dadd, a, b);
  DIRECTED(y, __dsub, a, b);
  DIRECTED(y, __dmul, a, b);
  DIRECTED(y, __fma, a, b, c);
  DIRECTED(y, __ddiv, a, b);
  DIRECTED(y, __drcp, a);
  DIRECTED(y, __dsqrt, fabs(a));
  DIRECTED(y, __ll2double, __double_as_longlong(a));

  float p = u[3 * t], q = u[3 * t + 1], r = u[3 * t + 2];
  v += 24 * t;
  DIRECTED(v, __fadd, p, q);
  DIRECTED(v, __fsub, p, q);
  DIRECTED(v, __fmul, p, q);
  DIRECTED(v, __fmaf, p, q, r);
  DIRECTED(v, __fdiv, p, q);
  DIRECTED(v, __frcp, p);
  DIRECTED(v, __fsqrt, fabsf(p));
  DIRECTED(v, __int2float, __float_as_int(p));
}
