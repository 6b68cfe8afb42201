// Updates the links of one direction and parity in their three SU(2) subgroups (Cabibbo and
// Marinari), by Kennedy and Pendleton's heatbath or by over-relaxation.
#include "su3.cuh"

struct Args {
  Index mu, parity, overrelax;
  double beta;
  Bits key;
  LinkArray gauge;
};

struct Stream {
  Bits seed, drawn;
  // Uniform in (0, 1].
  INLINE double next() { return ((mix(seed + GOLDEN * ++drawn) >> 11) + 1) * 0x1p-53; }
};

// The SU(2) matrix with the rows (a, b) and (-b*, a*).
struct Rotation {
  Z a, b;

  INLINE Rotation operator*(Rotation right) const {
    return {a * right.a - b * conj(right.b), a * right.b + b * conj(right.a)};
  }

  INLINE void turn_rows(Matrix& matrix, int upper, int lower) const {
    UNROLL for (int j = 0; j < 3; j++) {
      const Z top = matrix.at[upper][j], bottom = matrix.at[lower][j];
      matrix.at[upper][j] = a * top + b * bottom;
      matrix.at[lower][j] = conj(a) * bottom - conj(b) * top;
    }
  }
};

// Drawn with the weight exp(strength · Re a).
INLINE Rotation draw(double strength, Stream& stream) {
  constexpr double TWO_PI = 6.283185307179586;
  double height = 1;
  for (int attempt = 0; attempt < 10000; attempt++) {
    const double wave = cos(TWO_PI * stream.next());
    const double first = log(stream.next()), second = log(stream.next());
    const double depth = -(first + wave * wave * second) / strength, trial = stream.next();
    if (2 * trial * trial <= 2 - depth) {
      height = 1 - depth;
      break;
    }
  }
  const double length = sqrt(1 - height * height), polar = 1 - 2 * stream.next();
  const double across = length * sqrt(1 - polar * polar), angle = TWO_PI * stream.next();
  return {{height, length * polar}, {across * cos(angle), across * sin(angle)}};
}

INLINE void restore_unitarity(Matrix& link) {
  auto inner = [&](int first, int second) {
    Z sum = {};
    UNROLL for (int j = 0; j < 3; j++) sum =
        mul_add(conj(link.at[first][j]), link.at[second][j], sum);
    return sum;
  };
  const Z overlap = (-1 / inner(0, 0).re) * inner(0, 1);
  UNROLL for (int j = 0; j < 3; j++) link.at[1][j] = mul_add(overlap, link.at[0][j], link.at[1][j]);
  const double scales[2] = {1 / sqrt(inner(0, 0).re), 1 / sqrt(inner(1, 1).re)};
  UNROLL for (int n = 0; n < 6; n++) link.at[n / 3][n % 3] = scales[n / 3] * link.at[n / 3][n % 3];
  UNROLL for (int j = 0; j < 3; j++) link.at[2][j] = conj(cross(link, j));
}

KERNEL heatbath(ARGS Args args) {
  const LinkArray& gauge = args.gauge;
  if (2 * thread_index() >= gauge.interior_sites()) return;
  int position = 2 * thread_index(), parity = args.parity;
  for (int mu = 1, rest = position / int(gauge.extent[0]); mu < 4; rest /= int(gauge.extent[mu++]))
    parity ^= rest & 1;
  position += parity;

  const Index number = Index(position) * 4 + args.mu;
  Stream stream = {mix(args.key + GOLDEN * number), 0};
  Matrix link = gauge.links[number];
  Matrix loops = link * adjoint(gauge.staple_sum(position, args.mu));
  UNROLL for (int upper = 0; upper < 2; upper++) {
    UNROLL for (int lower = upper + 1; lower < 3; lower++) {
      // The rotation that maximises the trace of `loops` in this subgroup.
      Rotation best = {conj(loops.at[upper][upper]) + loops.at[lower][lower],
                       conj(loops.at[lower][upper]) - loops.at[upper][lower]};
      const double size = sqrt(squared_norm(best.a) + squared_norm(best.b));
      best = {(1 / size) * best.a, (1 / size) * best.b};
      const Rotation turn = (args.overrelax ? best : draw(args.beta * size / 3, stream)) * best;
      turn.turn_rows(link, upper, lower);
      turn.turn_rows(loops, upper, lower);
    }
  }
  restore_unitarity(link);
  gauge.links[number] = link;
}
