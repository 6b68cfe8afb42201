// Staples, straight paths and the projection onto U(3): see StaggeredKernels.
#include "su3.cuh"

struct StapleArgs {
  Matrix* out;
  const Matrix* middle;
  Index mu, nu;
  LinkArray gauge;
};

KERNEL staples(ARGS StapleArgs args) {
  if (thread_index() >= args.gauge.interior_sites()) return;
  Matrix sum = {};
#pragma unroll 1
  for (int out = args.nu; out < 8; out += 4) {
    int position = thread_index();
    const Matrix first = args.gauge.follow(position, out);
    const Matrix open = first * args.middle[position];
    position = args.gauge.step(position, args.mu);
    sum = sum + open * args.gauge.follow(position, out ^ 4);
  }
  args.out[thread_index()] = sum;
}

struct PathArgs {
  Matrix* out;
  LinkArray gauge;
};

KERNEL straight_paths(ARGS PathArgs args) {
  if (thread_index() / 4 >= args.gauge.interior_sites()) return;
  int position = thread_index() / 4;
  const int mu = thread_index() % 4;
  Matrix product = args.gauge.follow(position, mu);
  for (int step = 1; step < 3; step++) product = product * args.gauge.follow(position, mu);
  args.out[thread_index()] = product;
}

INLINE double squared_size(const Matrix& a) {
  double sum = 0;
  EACH_ENTRY(i, j) sum += squared_norm(a.at[i][j]);
  return sum;
}

struct ProjectArgs {
  Matrix* links;
  Index count;
};

// Newton's iteration V ← (γV + V⁻†/γ) / 2, scaled to suit any condition number.
KERNEL unitarise(ARGS ProjectArgs args) {
  if (thread_index() >= args.count) return;
  Matrix v = args.links[thread_index()];
#pragma unroll 1
  for (int step = 0; step < 32; step++) {
    Matrix dual;
    EACH_ENTRY(i, j) {
      const int a = (i + 1) % 3, b = (i + 2) % 3, k = (j + 1) % 3, l = (j + 2) % 3;
      dual.at[i][j] = v.at[a][k] * v.at[b][l] - v.at[a][l] * v.at[b][k];
    }
    Z determinant = {};
    UNROLL for (int j = 0; j < 3; j++) determinant =
        mul_add(v.at[0][j], dual.at[0][j], determinant);
    const Z inverse = reciprocal(determinant);
    EACH_ENTRY(i, j) dual.at[i][j] = conj(inverse * dual.at[i][j]);
    const double gamma = sqrt(sqrt(squared_size(dual) / squared_size(v)));
    const Matrix next = (0.5 * gamma) * v + (0.5 / gamma) * dual;
    const double change = squared_size(next + -1.0 * v);
    v = next;
    // The next step's error is this one's square.
    if (!(change > 1e-18)) break;
  }
  args.links[thread_index()] = v;
}
