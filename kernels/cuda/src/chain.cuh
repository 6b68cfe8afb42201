// A matrix in the fifth dimension, applied to one component of all slices: see `Chain`.
// Constants: FIELD (precision), LS, REAL (the chain has no imaginary parts).
#pragma once
#include "numbers.cuh"

using Value = Complex<Lane<FIELD>>;
using Number = If<REAL, Lane<FIELD>, Value>;

struct alignas(16) Step {
  Number carry, own, before, last;
};

template <typename T>
INLINE Complex<T> adjoint(Complex<T> number) {
  return conj(number);
}
INLINE Lane<FIELD> adjoint(Lane<FIELD> number) { return number; }

// The second chirality runs down the slices.
INLINE int slice_at(int step, int chirality) { return chirality ? LS - 1 - step : step; }

// Small terms are summed first, so that 16 bits round the quark mass without bias.
template <bool ADJOINT>
INLINE void apply_chain(const Step* steps, Value (&x)[LS]) {
  if constexpr (ADJOINT) {
    Value gathered = {};
    UNROLL for (int k = LS - 1; k >= 0; k--) {
      gathered = mul_add(adjoint(steps[k].last), x[k], gathered);
    }
    UNROLL for (int k = 0; k < LS - 1; k++) {
      x[k] = mul_add(adjoint(steps[k].own), x[k], adjoint(steps[k + 1].before) * x[k + 1]);
    }
    x[LS - 1] = mul_add(adjoint(steps[LS - 1].own), x[LS - 1], gathered);
    UNROLL for (int k = LS - 1; k > 0; k--) {
      x[k - 1] = mul_add(adjoint(steps[k].carry), x[k], x[k - 1]);
    }
  } else {
    UNROLL for (int k = 1; k < LS; k++) x[k] = mul_add(steps[k].carry, x[k - 1], x[k]);
    const Value last = x[LS - 1];
    UNROLL for (int k = LS - 1; k >= 0; k--) {
      Value sum = steps[k].last * last;
      if (k) sum = mul_add(steps[k].before, x[k - 1], sum);
      x[k] = mul_add(steps[k].own, x[k], sum);
    }
  }
}
