// out = Σ weight · field, with a weight for each vector.
// Constants: OUT, IN, LAST (precisions; that of the last field), MOST_FIELDS, ROWS_PER_THREAD.
#include "field_access.cuh"

using Real = If<OUT == DOUBLE || IN == DOUBLE || LAST == DOUBLE, double, float>;

struct Args {
  void* out;
  const Complex<double>* weights;
  Index rows, vectors, count;
  const void* fields[MOST_FIELDS];
  double few[MOST_FIELDS][2];  // the weights, if their pointer is null
};

KERNEL combine(ARGS Args args) {
  RowThread thread(args.vectors);
  Index first = Index(blockIdx.x) * thread.groups * ROWS_PER_THREAD + thread.group;
  Quad<Real> sums[ROWS_PER_THREAD] = {};
  for (int k = 0; k < args.count; k++) {
    const int at = k * args.vectors + thread.vector;
    const auto weight = convert<Real>(
        args.weights ? args.weights[at] : Complex<double>{args.few[at][0], args.few[at][1]});
    UNROLL for (int r = 0; r < ROWS_PER_THREAD; r++) {
      Index row = first + r * thread.groups;
      if (row >= args.rows) continue;
      auto value = LAST != IN && k == args.count - 1
                       ? read_quad<LAST, Real>(args.fields[k], row, args.vectors, thread.vector)
                       : read_quad<IN, Real>(args.fields[k], row, args.vectors, thread.vector);
      UNROLL for (int i = 0; i < 2; i++) sums[r].z[i] = mul_add(weight, value.z[i], sums[r].z[i]);
    }
  }
  UNROLL for (int r = 0; r < ROWS_PER_THREAD; r++) {
    Index row = first + r * thread.groups;
    if (row < args.rows) write_quad<OUT>(args.out, row, args.vectors, thread.vector, sums[r]);
  }
}
