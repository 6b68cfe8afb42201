// The clover term 1 - Σ coefficient γμ γν Fμν, in the Hermitian layout.
#include "spin.cuh"
#include "su3.cuh"

struct Args {
  Quad<double>* out;
  const int* positions;
  Index volume, rho_start, rho_stop;
  double rho, coefficients[6];
  LinkArray gauge;
};

KERNEL clover(ARGS Args args) {
  // Copies of the last site fill up the last group, so that it can be inverted whole.
  const Index place = thread_index(), site = place < args.volume ? place : args.volume - 1;
  if (place / GROUP > site / GROUP) return;
  const double unit = site >= args.rho_start && site < args.rho_stop ? 1 + args.rho : 1;
  Z pairs[2][18] = {};
  for (int i = 0; i < 6; i++) pairs[i / 3][i % 3] = {unit, unit};

#pragma unroll 1
  for (int plane = 0; plane < 6; plane++) {
    const int mu = 1 + (plane > 0) + (plane > 2), nu = plane - mu * (mu - 1) / 2;
    Matrix leaves = {};
#pragma unroll 1
    for (int turn = 0, first = mu, second = nu; turn < 4; turn++) {
      leaves = leaves + args.gauge.leaf(args.positions[site], first, second);
      const int next = first ^ 4;
      first = second;
      second = next;
    }
    const Matrix strength = (-args.coefficients[plane] / 8) * (leaves + -1.0 * adjoint(leaves));
#pragma unroll 1
    for (int spin = 0; spin < 4; spin++) {
      const int between = gamma_column(mu, spin), other = gamma_column(nu, between);
      const int power = gamma_power(mu, spin) + gamma_power(nu, between);
      EACH_ENTRY(a, b) {
        const int row = spin % 2 * 3 + a, column = other % 2 * 3 + b;
        const Z value = times_i_power(power, strength.at[a][b]);
        Z* block = pairs[spin / 2];
        if (row == column) (row % 2 ? block[row / 2].im : block[row / 2].re) += value.re;
        if (row > column)
          block[below_diagonal(row, column)] = block[below_diagonal(row, column)] + value;
      }
    }
  }
  for (int q = 0; q < 18; q++)
    args.out[first_quad(place, 18) + q * GROUP] = {pairs[q / 9][q % 9 * 2],
                                                   pairs[q / 9][q % 9 * 2 + 1]};
}
