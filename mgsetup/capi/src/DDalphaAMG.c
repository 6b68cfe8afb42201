/* libDDalphaAMG. Apart from the program's callbacks, its work is in mgsetup/capi/ddalphaamg. */
#include "DDalphaAMG.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "embed.h"
#include "mgsetup.h"

static DDalphaAMG_init given;
static DDalphaAMG_parameters tabulated; /* Only its two functions count. */
static int is_open, is_cartesian, rank;

static int finish(int code, DDalphaAMG_status* status) {
  const char* message = mgsetup_message();
  if (*message && !rank) fprintf(stderr, "mgsetup: %s%s\n", code ? "error: " : "", message);
  if (code && status) status->success = 0;
  return code;
}

#define CALL(status, function, ...) \
  finish(mgsetup_private_call("ddalphaamg.calls." function, __VA_ARGS__), status)

void DDalphaAMG_initialize(DDalphaAMG_init* init, DDalphaAMG_parameters* parameters,
                           DDalphaAMG_status* status) {
  given = init ? *init : (DDalphaAMG_init){.comm_cart = MPI_COMM_NULL};
  memset(&tabulated, 0, sizeof tabulated);
  is_open = is_cartesian = rank = 0;
  long ranks;
  int code = mgsetup_private_join(given.comm_cart, &ranks), coords[4], axes = 0, topology;
  if (code != MGSETUP_BAD_INPUT && given.comm_cart != MPI_COMM_NULL) {
    MPI_Comm_rank(given.comm_cart, &rank);
    MPI_Topo_test(given.comm_cart, &topology);
    if (topology == MPI_CART) MPI_Cartdim_get(given.comm_cart, &axes);
    if (!given.Cart_coords) given.Cart_coords = MPI_Cart_coords;
    is_cartesian = axes == 4 || given.Cart_coords != MPI_Cart_coords;
    if (is_cartesian) given.Cart_coords(given.comm_cart, rank, 4, coords);
  }
  if (code && finish(code, status)) return;
  /* MPI_Comm's size varies, so Python reads from the member after it and the callbacks. */
  is_open = !CALL(status, "initialize", "(KlKKK)", ADDRESS(status), ranks,
                  ADDRESS(is_cartesian ? coords : NULL), ADDRESS(given.global_lattice),
                  ADDRESS(parameters));
}

void DDalphaAMG_get_parameters(DDalphaAMG_parameters* parameters) {
  CALL(NULL, "get_parameters", "(K)", ADDRESS(parameters));
}

/* Each site's offset, and then its four links'. From Python, this would take seconds. */
static int* tabulate(const DDalphaAMG_parameters* parameters) {
  int side[4];
  size_t volume = 1;
  for (int mu = 0; mu < 4; mu++) volume *= side[mu] = given.global_lattice[mu] / given.procs[mu];
  int *table = calloc(5 * volume, sizeof *table), *next = table;
  for (size_t site = 0; table && site < volume; site++, next += 5) {
    int x = site % side[3], y = site / side[3] % side[2];
    int z = site / side[3] / side[2] % side[1], t = site / side[3] / side[2] / side[1];
    if (parameters->vector_index_fct) next[0] = parameters->vector_index_fct(t, z, y, x);
    for (int mu = 0; parameters->conf_index_fct && mu < 4; mu++) {
      next[1 + mu] = parameters->conf_index_fct(t, z, y, x, mu);
    }
  }
  return table;
}

void DDalphaAMG_update_parameters(DDalphaAMG_parameters* parameters, DDalphaAMG_status* status) {
  int is_new = is_open && parameters &&
               (parameters->conf_index_fct != tabulated.conf_index_fct ||
                parameters->vector_index_fct != tabulated.vector_index_fct);
  int* table = is_new ? tabulate(parameters) : NULL;
  if (table) tabulated = *parameters;
  CALL(status, "update_parameters", "(KKK)", ADDRESS(status), ADDRESS(parameters), ADDRESS(table));
  free(table);
}

void DDalphaAMG_change_mu_sign(DDalphaAMG_status* status) {
  CALL(status, "change_mu_sign", "(K)", ADDRESS(status));
}

void DDalphaAMG_set_configuration(double* links, DDalphaAMG_status* status) {
  CALL(status, "set_configuration", "(KK)", ADDRESS(status), ADDRESS(links));
}

void DDalphaAMG_read_configuration(double* links, char* path, int format,
                                   DDalphaAMG_status* status) {
  (void)format;
  CALL(status, "read_configuration", "(KKy)", ADDRESS(status), ADDRESS(links), path);
}

void DDalphaAMG_setup(DDalphaAMG_status* status) { CALL(status, "setup", "(K)", ADDRESS(status)); }

void DDalphaAMG_update_setup(int passes, DDalphaAMG_status* status) {
  CALL(status, "update_setup", "(Ki)", ADDRESS(status), passes);
}

void DDalphaAMG_apply_operator(double* out, double* in, DDalphaAMG_status* status) {
  CALL(status, "apply_operator", "(KKK)", ADDRESS(status), ADDRESS(out), ADDRESS(in));
}

static void solve(const char* system, double* out, double* in, double tol,
                  DDalphaAMG_status* status) {
  CALL(status, "solve", "(Ks(K)(K)d)", ADDRESS(status), system, ADDRESS(out), ADDRESS(in), tol);
}

void DDalphaAMG_solve(double* out, double* in, double tol, DDalphaAMG_status* status) {
  solve("plain", out, in, tol, status);
}

void DDalphaAMG_solve_squared(double* out, double* in, double tol, DDalphaAMG_status* status) {
  solve("squared", out, in, tol, status);
}

void DDalphaAMG_solve_squared_odd(double* out, double* in, double tol, DDalphaAMG_status* status) {
  solve("squared_odd", out, in, tol, status);
}

static void solve_doublet(const char* system, double* out1, double* in1, double* out2, double* in2,
                          double tol, DDalphaAMG_status* status) {
  CALL(status, "solve", "(Ks(KK)(KK)d)", ADDRESS(status), system, ADDRESS(out1), ADDRESS(out2),
       ADDRESS(in1), ADDRESS(in2), tol);
}

void DDalphaAMG_solve_doublet(double* out1, double* in1, double* out2, double* in2, double tol,
                              DDalphaAMG_status* status) {
  solve_doublet("plain", out1, in1, out2, in2, tol, status);
}

void DDalphaAMG_solve_doublet_with_guess(double* out1, double* in1, double* out2, double* in2,
                                         double tol, DDalphaAMG_status* status) {
  solve_doublet("with_guess", out1, in1, out2, in2, tol, status);
}

void DDalphaAMG_solve_doublet_squared_odd(double* out1, double* in1, double* out2, double* in2,
                                          double tol, DDalphaAMG_status* status) {
  solve_doublet("squared_odd", out1, in1, out2, in2, tol, status);
}

static void solve_shifted(const char* system, double** out1, double* in1, double** out2,
                          double* in2, double* even_shifts, double* odd_shifts, int count,
                          double* tol, DDalphaAMG_status* status) {
  CALL(status, "solve_shifted", "(Ks(KK)(KK)(KKK)i)", ADDRESS(status), system, ADDRESS(out1),
       ADDRESS(out2), ADDRESS(in1), ADDRESS(in2), ADDRESS(even_shifts), ADDRESS(odd_shifts),
       ADDRESS(tol), count);
}

void DDalphaAMG_solve_ms_doublet(double** out1, double* in1, double** out2, double* in2,
                                 double* even_shifts, double* odd_shifts, int count, double* tol,
                                 DDalphaAMG_status* status) {
  solve_shifted("plain", out1, in1, out2, in2, even_shifts, odd_shifts, count, tol, status);
}

void DDalphaAMG_solve_ms_doublet_squared_odd(double** out1, double* in1, double** out2, double* in2,
                                             double* even_shifts, double* odd_shifts, int count,
                                             double* tol, DDalphaAMG_status* status) {
  solve_shifted("squared_odd", out1, in1, out2, in2, even_shifts, odd_shifts, count, tol, status);
}

MPI_Comm DDalphaAMG_get_communicator(void) {
  MPI_Comm comm = MPI_COMM_NULL;
  if (!is_open || given.comm_cart == MPI_COMM_NULL) return comm;
  if (is_cartesian) {
    MPI_Comm_dup(given.comm_cart, &comm);
  } else {
    MPI_Cart_create(given.comm_cart, 4, given.procs, (int[]){1, 1, 1, 1}, 0, &comm);
  }
  return comm;
}

void DDalphaAMG_free(void) { CALL(NULL, "free", "()"); }

void DDalphaAMG_finalize(void) {
  is_open = 0;
  CALL(NULL, "finalize", "()");
}
