// Unitarity and the plaquette. Each thread leaves one partial result for the host.
#include "su3.cuh"

struct DefectArgs {
  double* largest;  // (thread, 2): unitarity, determinant
  const Matrix* links;
  Index count;
};

KERNEL link_defects(ARGS DefectArgs args) {
  double unitarity = 0, determinant = 0, total = 0;
  for (Index n = thread_index(); n < args.count; n += Index(gridDim.x) * blockDim.x) {
    const Matrix link = args.links[n], excess = link * adjoint(link) + -1.0 * identity();
    EACH_ENTRY(i, j) unitarity = fmax(unitarity, squared_norm(excess.at[i][j]));
    total += trace(excess).re;
    Z value = {-1, 0};
    UNROLL for (int j = 0; j < 3; j++) value = mul_add(cross(link, j), link.at[2][j], value);
    determinant = fmax(determinant, squared_norm(value));
  }
  // fmax drops NaN, which the total keeps.
  const double infinity = __longlong_as_double(0x7ffll << 52);
  args.largest[2 * thread_index()] = isfinite(total) ? sqrt(unitarity) : infinity;
  args.largest[2 * thread_index() + 1] = isfinite(total) ? sqrt(determinant) : infinity;
}

struct PlaquetteArgs {
  double* sums;
  LinkArray gauge;
};

KERNEL plaquette_sum(ARGS PlaquetteArgs args) {
  double sum = 0;
  const Index sites = args.gauge.interior_sites();
  for (Index site = thread_index(); site < sites; site += Index(gridDim.x) * blockDim.x) {
    const int position = args.gauge.position_of(site);
#pragma unroll 1
    for (int plane = 0; plane < 16; plane++) {
      if (plane / 4 > plane % 4) sum += trace(args.gauge.leaf(position, plane / 4, plane % 4)).re;
    }
  }
  args.sums[thread_index()] = sum / 3;
}
