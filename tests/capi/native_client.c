/* A program like MILC: even sites first, gamma5 between the bases, M, and links with phases.
 * Its fields have the components slowest, and a gap after each.
 * Compiled with -DON_GPU, it keeps its later links and fields in device memory. */
#include "client.h"

// client.h must come first.
#include <dlfcn.h>
#include <mgsetup.h>

#define OK(call) \
  if (call) fprintf(stderr, "%s\n", mgsetup_message()), MPI_Abort(MPI_COMM_WORLD, 1)
#define FAILS(code, call, cause) CHECK((call) == code && strstr(mgsetup_message(), cause))
#define REFUSED(call, cause) FAILS(MGSETUP_BAD_INPUT, call, cause)

enum { STRIDE = VOLUME + 1, UNTOUCHED = 7 };

static int64_t site_offsets[VOLUME], link_offsets[4 * VOLUME];
static double links[72 * VOLUME], b[2][24 * STRIDE], x[2][24 * STRIDE];

static void save(const char* name, double* field) {
  transfer(name, 1, field, site_offsets, 1, 12, STRIDE);
  for (int n = 1; n <= 12; n++) CHECK(field[2 * (n * STRIDE - 1)] == UNTOUCHED);
}

static void clear(double* field) {
  for (int n = 0; n < 24 * STRIDE; n++) field[n] = UNTOUCHED;
}

#ifdef ON_GPU
enum { BACKEND = MGSETUP_GPU, MEMORY = MGSETUP_DEVICE };

/* The driver is found at run time, so that the test needs no CUDA toolkit. */
#define DRIVER(name, ...) \
  CHECK(!((int (*)(void*, ...))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(__VA_ARGS__))

static double* placed(double* field, size_t bytes) {
  double* copy;
  DRIVER("cuMemAlloc_v2", &copy, bytes);
  DRIVER("cuMemcpyHtoD_v2", copy, field, bytes);
  DRIVER("cuStreamSynchronize", NULL);
  return copy;
}

static void fetch(double* field, double* copy, size_t bytes) {
  DRIVER("cuMemcpyDtoH_v2", field, copy, bytes);
}
#else
enum { BACKEND = MGSETUP_CPU, MEMORY = MGSETUP_HOST };

static double* placed(double* field, size_t bytes) { return field; }

static void fetch(double* field, double* copy, size_t bytes) {}
#endif

static void solve_first_in_memory(mgsetup_solver* solver, mgsetup_system system) {
  double* solution = placed(x[0], sizeof x[0]);
  system.memory = MEMORY, system.x = &solution;
  system.b = (const double*[]){placed(b[0], sizeof b[0])};
  OK(mgsetup_solve(solver, &system));
  fetch(x[0], solution, sizeof x[0]);
}

int main(void) {
  mgsetup_solver* solver;
  mgsetup_options options = {
      .size = sizeof options,
      .setup_file = "setup.toml",
      .dims = {4, 4, 4, 8},
      .site_offsets = site_offsets,
      .link_offsets = link_offsets,
      .site_stride = STRIDE,
      .spin_map = MGSETUP_GAMMA_5,
      .normalisation = MGSETUP_M,
      .links_have_phases = 1,
      .backend = BACKEND,
      .threads = 1,
  };
  if (mgsetup_create(&solver, MPI_COMM_WORLD, &options) != MGSETUP_BAD_INPUT) return 1;
  if (!strstr(mgsetup_message(), "MPI is not running")) return 1;

  begin();
  for (int site = 0; site < sites; site++) {
    site_offsets[site] = (parity(site) * sites + site) / 2;
    for (int mu = 0; mu < 4; mu++)
      link_offsets[4 * site + mu] = 9 * (mu * sites + site_offsets[site]);
  }
  memcpy(options.grid, (int[]){ranks, 1, 1, 1}, sizeof options.grid);
  options.coords = (int[]){place, 0, 0, 0};

  /* Faults of the last rank alone. */
  int is_last = rank == ranks - 1;
  mgsetup_options bad = options;
  if (is_last) bad.setup_file = "absent.toml";
  REFUSED(mgsetup_create(&solver, MPI_COMM_WORLD, &bad), "absent.toml");
  CHECK(!solver);
  bad = options;
  if (is_last) bad.link_stride = 3;
  REFUSED(mgsetup_create(&solver, MPI_COMM_WORLD, &bad), "two links overlap");
  OK(mgsetup_create(&solver, MPI_COMM_WORLD, &options));
  REFUSED(mgsetup_setup(solver, 0), "no links");
  transfer("phased_links", 0, links, link_offsets, 4, 9, 1);
  REFUSED(mgsetup_set_links(solver, is_last ? NULL : links, MGSETUP_HOST), "null pointer");
#ifndef ON_GPU
  REFUSED(mgsetup_set_links(solver, links, MGSETUP_DEVICE), "runs on the CPU");
#endif
  OK(mgsetup_set_links(solver, links, MGSETUP_HOST));
  OK(mgsetup_setup(solver, 0));
  REFUSED(mgsetup_set_action(solver, is_last ? "kapa = 0.1" : "kappa = 0.1"), "kapa");

  int iterations[2];
  double residuals[2];
  mgsetup_system system = {
      .size = sizeof system,
      .x = (double*[]){x[0], x[1]},
      .b = (const double*[]){b[0], b[1]},
      .iterations = iterations,
      .residuals = residuals,
      .count = 2,
  };
  clear(x[0]), clear(x[1]);
  if (is_last) b[1][0] = __builtin_nan("");
  REFUSED(mgsetup_solve(solver, &system), "not finite");
  transfer("source0", 0, b[0], site_offsets, 1, 12, STRIDE);
  transfer("source1", 0, b[1], site_offsets, 1, 12, STRIDE);
  OK(mgsetup_solve(solver, &system));
  CHECK(!*mgsetup_message() && iterations[0] > 1 && iterations[1] > 1);
  save("first", x[0]), save("second", x[1]);
  if (!rank) printf("residual %.17g\n", residuals[1]);

  system.count = 1, system.use_guess = 1;
  OK(mgsetup_solve(solver, &system));
  CHECK(iterations[0] == 0);
  system.use_guess = 0;

  transfer("other_phased_links", 0, links, link_offsets, 4, 9, 1);
  OK(mgsetup_set_links(solver, placed(links, sizeof links), MEMORY));
  memset(links, 0, sizeof links);
  REFUSED(mgsetup_set_links(solver, links, MGSETUP_HOST), "not unitary");
  OK(mgsetup_set_action(solver, "mass = 0.25\nmu = -0.1"));
  system.dagger = 1;
  solve_first_in_memory(solver, system);
  save("dagger", x[0]);

  OK(mgsetup_setup(solver, 4));
  system.dagger = 0, system.sites = MGSETUP_ODD_SITES;
  clear(x[0]);
  solve_first_in_memory(solver, system);
  save("odd", x[0]);

  OK(mgsetup_destroy(solver));
  REFUSED(mgsetup_solve(solver, &system), "has been destroyed");
  return end();
}
