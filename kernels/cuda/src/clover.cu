// The clover term 1 - Σ coefficient γμ γν Fμν, in the Hermitian layout.
//
// A block takes 32 sites, with a warp for each plane.
#include "spin.cuh"
#include "su3.cuh"

constexpr int SITES = 32, PLANES = 6;

struct Args {
  Quad<double>* out;
  const int* positions;
  Index volume, rho_start, rho_stop;
  double rho, coefficients[PLANES];
  LinkArray gauge;
};

INLINE int mu_of(int plane) { return 1 + (plane > 0) + (plane > 2); }
INLINE int nu_of(int plane) { return plane - mu_of(plane) * (mu_of(plane) - 1) / 2; }

// A warp's shared memory. If each thread read its own link, every load would touch 32 cache lines.
struct Exchange {
  Matrix matrices[SITES];
  int links[SITES];

  // `LinkArray::follow`, for the whole warp together.
  INLINE Matrix follow(const LinkArray& gauge, int& position, int mu, bool backward) {
    const int lane = threadIdx.x % SITES, from = position;
    position = gauge.step(position, mu + 4 * backward);
    links[lane] = backward ? position : from;
    __syncwarp();
    Z entries[9];
    UNROLL for (int i = 0, at = lane; i < 9; i++, at += SITES) entries[i] =
        reinterpret_cast<const Z*>(gauge.links + Index(links[at / 9]) * 4 + mu)[at % 9];
    UNROLL for (int i = 0; i < 9; i++) reinterpret_cast<Z*>(matrices)[i * SITES + lane] =
        entries[i];
    __syncwarp();
    return backward ? adjoint(matrices[lane]) : matrices[lane];
  }
};

// Q - Q†, where Q is the sum of the plane's four leaves. Each begins with the link on which the
// one before it returns.
INLINE Matrix leaves(const LinkArray& gauge, Exchange& exchange, int centre, int mu, int nu) {
  Matrix sum = {};
  int end = centre;
  Matrix spoke = exchange.follow(gauge, end, mu, false);
  UNROLL for (int turn = 0; turn < 4; turn++) {
    const int out = turn % 2 ? nu : mu, along = turn % 2 ? mu : nu;
    const bool out_backward = turn >= 2, along_backward = turn == 1 || turn == 2;
    Matrix leaf = spoke * exchange.follow(gauge, end, along, along_backward);
    leaf = leaf * exchange.follow(gauge, end, out, !out_backward);
    spoke = exchange.follow(gauge, end = centre, along, along_backward);
    leaf = leaf * adjoint(spoke);
    EACH_ENTRY(a, b)
    if (b <= a) sum.at[a][b] = sum.at[a][b] + (leaf.at[a][b] - conj(leaf.at[b][a]));
  }
  EACH_ENTRY(a, b) if (b > a) sum.at[a][b] = -conj(sum.at[b][a]);
  return sum;
}

template <int CHIRALITY>
INLINE void store_block(Quad<double>* out, const Exchange* strengths, double unit) {
  Z pairs[18] = {{unit, unit}, {unit, unit}, {unit, unit}};
  UNROLL for (int plane = 0; plane < PLANES; plane++) {
    const Matrix strength = strengths[plane].matrices[threadIdx.x % SITES];
    UNROLL for (int spin = 2 * CHIRALITY; spin < 2 * CHIRALITY + 2; spin++) {
      const int mu = mu_of(plane), nu = nu_of(plane);
      const int between = gamma_column(mu, spin), other = gamma_column(nu, between);
      const int power = gamma_power(mu, spin) + gamma_power(nu, between);
      EACH_ENTRY(a, b) {
        const int row = spin % 2 * 3 + a, column = other % 2 * 3 + b;
        const Z value = times_i_power(power, strength.at[a][b]);
        if (row == column) (row % 2 ? pairs[row / 2].im : pairs[row / 2].re) += value.re;
        if (row > column)
          pairs[below_diagonal(row, column)] = pairs[below_diagonal(row, column)] + value;
      }
    }
  }
  UNROLL for (int q = 0; q < 9; q++)
      out[(9 * CHIRALITY + q) * GROUP] = {pairs[2 * q], pairs[2 * q + 1]};
}

KERNEL __launch_bounds__(SITES* PLANES, 2) clover(ARGS Args args) {
  __shared__ Exchange exchanges[PLANES];
  const int lane = threadIdx.x % SITES, plane = threadIdx.x / SITES;
  // Copies of the last site fill up the last group, so that it can be inverted whole.
  const Index place = Index(blockIdx.x) * SITES + lane;
  const Index site = place < args.volume ? place : args.volume - 1;
  Exchange& own = exchanges[plane];
  const Matrix sum = leaves(args.gauge, own, args.positions[site], mu_of(plane), nu_of(plane));
  own.matrices[lane] = (-args.coefficients[plane] / 8) * sum;
  __syncthreads();
  if (place / GROUP > site / GROUP) return;
  const double unit = site >= args.rho_start && site < args.rho_stop ? 1 + args.rho : 1;
  if (plane == 0) store_block<0>(args.out + first_quad(place, 18), exchanges, unit);
  if (plane == 1) store_block<1>(args.out + first_quad(place, 18), exchanges, unit);
}
