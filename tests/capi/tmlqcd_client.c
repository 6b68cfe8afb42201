/* Calls libDDalphaAMG in tmLQCD's order. As there, axes run t, x, y, z, and z is fastest. */
#include "client.h"

// client.h must come first.
#include <DDalphaAMG.h>

#define TOLERANCE 1e-9

static DDalphaAMG_parameters parameters;
static DDalphaAMG_status status;
static int64_t site_offsets[VOLUME], link_offsets[4 * VOLUME];
static double links[72 * VOLUME], in[2][24 * VOLUME], out[4][24 * VOLUME];

static int vector_index(int t, int z, int y, int x) {
  return 24 * (((t * width + x) * 4 + y) * 4 + z);
}

static int link_index(int t, int z, int y, int x, int direction) {
  return 3 * vector_index(t, z, y, x) + 18 * (direction ? 4 - direction : 0);
}

static int coordinates(MPI_Comm comm, int of, int axes, int coords[]) {
  int code = MPI_Cart_coords(comm, of, axes, coords), x = coords[1];
  coords[1] = coords[3], coords[3] = x;
  return code;
}

static void set_links(const char* name, int success) {
  transfer(name, 0, links, link_offsets, 4, 9, 1);
  DDalphaAMG_set_configuration(links, &status);
  CHECK(status.success == success);
}

static void set_mu(double mu, double odd_shift) {
  DDalphaAMG_get_parameters(&parameters);
  parameters.mu = mu, parameters.mu_odd_shift = odd_shift;
  DDalphaAMG_update_parameters(&parameters, &status);
  CHECK(status.success == 1);
}

static void save(const char* name, double* field) {
  CHECK(status.success == 1);
  transfer(name, 1, field, site_offsets, 1, 12, 1);
}

static void start(void) {
  MPI_Comm reversed;
  MPI_Comm_split(MPI_COMM_WORLD, 0, place, &reversed);
  DDalphaAMG_init init = {
      .Cart_coords = coordinates,
      .global_lattice = {8, 4, 4, 4},
      .procs = {1, 1, 1, ranks},
      .block_lattice = {2, 2, 2, 2},
      .bc = 2,
      .theta = {1, -0.2, 0, 0.3},
      .number_of_levels = 2,
      .number_openmp_threads = 1,
      .kappa = 0.12,
      .mu = 0.05,
      .csw = 1.3,
      .rnd_seeds = (unsigned[]){4711, 5711},
  };
  MPI_Cart_create(reversed, 4, (int[]){1, ranks, 1, 1}, (int[]){1, 1, 1, 1}, 0, &init.comm_cart);
  DDalphaAMG_initialize(&init, &parameters, &status);
  CHECK(status.success == 2 && parameters.mu == 0.05 && parameters.smoother_iterations == 0);
  parameters.conf_index_fct = link_index, parameters.vector_index_fct = vector_index;
  parameters.mg_basis_vectors[0] = 8, parameters.mu_factor[1] = 2;
  parameters.setup_iterations[0] = 3;
  DDalphaAMG_update_parameters(&parameters, &status);
  CHECK(status.success == 1);
}

static void trajectory(void) {
  set_links("links", 1);
  if (!rank) printf("plaquette %.17g\n", status.info);
  DDalphaAMG_setup(&status);
  CHECK(status.success == 3);

  set_mu(0.05, 0.4);
  DDalphaAMG_solve(out[0], in[0], TOLERANCE, &status);
  save("heat_bath", out[0]);
  CHECK(status.iter_count > 1 && status.time > 0);
  CHECK(status.coarse_iter_count >= status.iter_count);
  if (!rank) printf("residual %.17g\n", status.info);

  set_links("other_links", 2);
  DDalphaAMG_solve_squared_odd(out[0], in[0], TOLERANCE, &status);
  save("force", out[0]);
  DDalphaAMG_get_parameters(&parameters);
  CHECK(parameters.mu == 0.05 && parameters.mu_odd_shift == 0.4);

  set_mu(0.05, 0);
  DDalphaAMG_update_setup(1, &status);
  CHECK(status.success == 4);
  DDalphaAMG_solve_squared(out[0], in[0], TOLERANCE, &status);
  save("squared", out[0]);
}

static void doublet(void) {
  set_mu(0.15, 0);
  parameters.epsbar = 0.1, parameters.epsbar_ig5_odd_shift = 0.07;
  DDalphaAMG_update_parameters(&parameters, &status);
  DDalphaAMG_solve_doublet(out[0], in[0], out[1], in[1], TOLERANCE, &status);
  save("doublet0", out[0]), save("doublet1", out[1]);
  DDalphaAMG_solve_doublet_with_guess(out[0], in[0], out[1], in[1], TOLERANCE, &status);
  CHECK(status.success && status.iter_count == 0 && status.coarse_iter_count == 0);
  DDalphaAMG_solve_doublet_squared_odd(out[0], in[0], out[1], in[1], TOLERANCE, &status);
  save("doublet_force0", out[0]), save("doublet_force1", out[1]);

  double *first[] = {out[0], out[2]}, *second[] = {out[1], out[3]};
  double even[] = {0.2, 0.2}, odd[] = {0.07, -0.3}, tolerances[] = {1e-2, TOLERANCE};
  DDalphaAMG_solve_ms_doublet(first, in[0], second, in[1], even, odd, 2, tolerances, &status);
  save("shifted0", out[2]), save("shifted1", out[3]);
  DDalphaAMG_solve_ms_doublet_squared_odd(first, in[0], second, in[1], even, odd + 1, 1,
                                          tolerances + 1, &status);
  save("shifted_force0", out[0]), save("shifted_force1", out[1]);
}

/* tmLQCD goes on after these, so what follows must fail too. */
static void failures(void) {
  links[0] += rank == ranks - 1;
  DDalphaAMG_set_configuration(links, &status);
  CHECK(!status.success);
  DDalphaAMG_solve(out[0], in[0], TOLERANCE, &status);
  CHECK(!status.success);
  set_links("links", 2);
  parameters.kappa *= -1;
  DDalphaAMG_update_parameters(&parameters, &status);
  CHECK(!status.success);
  DDalphaAMG_solve(out[0], in[0], TOLERANCE, &status);
  CHECK(!status.success);
  parameters.kappa *= -1;
  DDalphaAMG_update_parameters(&parameters, &status);
}

/* A program with no callbacks, and a communicator that is not Cartesian. */
static void other_program(void) {
  DDalphaAMG_init init = {
      .global_lattice = {8, 4, 4, 4},
      .procs = {1, 1, 1, ranks},
      .bc = 1,
      .number_of_levels = 1,
      .kappa = 0.12,
      .mu = -0.05,
      .csw = 1.3,
  };
  init.comm_cart = MPI_COMM_WORLD, place = rank;
  DDalphaAMG_initialize(&init, &parameters, &status);
  CHECK(status.success == 2);
  MPI_Comm comm = DDalphaAMG_get_communicator();
  int coords[4];
  MPI_Cart_coords(comm, rank, 4, coords);
  CHECK(coords[3] == place);
  MPI_Comm_free(&comm);
  parameters.mg_basis_vectors[0] = 4, parameters.mu_even_shift = 0.1, parameters.print = -1;
  DDalphaAMG_update_parameters(&parameters, &status);
  DDalphaAMG_read_configuration(links, "links.ildg", 1, &status);
  DDalphaAMG_set_configuration(links, &status);
  DDalphaAMG_change_mu_sign(&status);
  CHECK(status.info == 0.05);
  for (int site = 0; site < sites; site++) site_offsets[site] = 12 * site;
  transfer("source0", 0, in[0], site_offsets, 1, 12, 1);
  DDalphaAMG_apply_operator(out[0], in[0], &status);
  save("applied", out[0]);
}

int main(void) {
  begin();
  for (int site = 0; site < sites; site++) {
    int x = site % width, y = site / width % 4, z = site / width / 4 % 4, t = site / width / 16;
    site_offsets[site] = vector_index(t, z, y, x) / 2;
    for (int mu = 0; mu < 4; mu++) link_offsets[4 * site + mu] = link_index(t, z, y, x, 3 - mu) / 2;
  }
  transfer("source0", 0, in[0], site_offsets, 1, 12, 1);
  transfer("source1", 0, in[1], site_offsets, 1, 12, 1);
  start();
  trajectory();
  doublet();
  failures();

  DDalphaAMG_free();
  set_links("links", 1);
  set_mu(-0.05, 0);
  DDalphaAMG_setup(&status);
  DDalphaAMG_solve(out[0], in[0], TOLERANCE, &status);
  save("next_trajectory", out[0]);
  DDalphaAMG_finalize();

  other_program();
  return end();
}
