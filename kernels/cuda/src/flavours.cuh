// Fields of two flavours, which follow each other within a site. Constants: FLAVOURS.
//
// A site's flavours go to neighbouring threads. So they share each load of a link or a block, take
// no more registers than one flavour, and meet by a shuffle.
#pragma once
#include "spin.cuh"

// With a coupling, a term's constant is the `BlockKind` of its factor.
[[maybe_unused]] constexpr int UNCOUPLED = -1;

template <typename Stored, int FACTOR>
struct CoupledArgs {
  const Stored* blocks;
  const Stored* factor;
  Index first_odd;
  // By parity: each flavour's own number, and then the other flavour's. Real and imaginary parts.
  double numbers[2][3][2];
};

template <typename Stored, int FACTOR>
using TermOf = If<FACTOR == UNCOUPLED, TermArgs<Stored>, CoupledArgs<Stored, FACTOR>>;

INLINE int own_flavour() { return threadIdx.x % FLAVOURS; }

template <typename T>
INLINE T from_other_flavour(T value) {
  union {
    T value;
    unsigned words[sizeof(T) / 4];
  } data{value};
  UNROLL for (int i = 0; i < sizeof(T) / 4; i++) {
    data.words[i] = __shfl_xor_sync(~0u, data.words[i], 1);
  }
  return data.value;
}

template <int KIND, bool SHIFTED, bool DAGGER, typename Stored, int FACTOR, typename T>
INLINE void apply_term(const CoupledArgs<Stored, FACTOR>& term, int site, int chirality,
                       const Complex<T>* in, Complex<T>* out) {
  const auto& numbers = term.numbers[site >= term.first_odd];
  const TermArgs<Stored> own = {term.blocks, numbers[own_flavour()][0], numbers[own_flavour()][1]};
  const double twist = (chirality == 1) != DAGGER ? -numbers[2][1] : numbers[2][1];
  const Complex<T> other = convert<T>(Complex<double>{numbers[2][0], twist});
  Complex<T> sum[6];
  apply_term<KIND, true, DAGGER>(own, site, chirality, in, sum);
  UNROLL for (int i = 0; i < 6; i++) sum[i] = mul_add(other, from_other_flavour(in[i]), sum[i]);
  apply_term<FACTOR, false, DAGGER>(TermArgs<Stored>{term.factor}, site, chirality, sum, out);
}
