/* libmgsetup: mgsetup's multigrid solver for programs in C and C++.
 *
 * Calls are collective, and one thread at a time may make them. Each returns MGSETUP_OK or an
 * error, which is the same on all ranks and leaves the solver usable. Only a null or destroyed
 * solver is reported on its own rank alone.
 *
 * Start each structure from zeros, which are its defaults, and set `size` to its sizeof. Later
 * versions add members at the end, and still serve programs that were compiled with this one.
 *
 * Numbers are complex doubles, with the real part first. Arrays of four run x, y, z, t. */
#ifndef MGSETUP_H
#define MGSETUP_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* After the last, a new set-up or a looser tolerance may succeed. */
enum { MGSETUP_OK, MGSETUP_FAILED, MGSETUP_BAD_INPUT, MGSETUP_NOT_CONVERGED };

/* The GPUs of a node in turn, or else the CPU, with a warning; the CPU; the GPU that `gpu` numbers,
 * modulo their count. It becomes the current one of the thread that calls mgsetup_create. */
enum { MGSETUP_AUTO, MGSETUP_CPU, MGSETUP_GPU };

/* What takes the program's fields to the DeGrand-Rossi basis: nothing; gamma 5, as for MILC; or
 * gamma y, as for tmLQCD and openQCD, whose twisted masses therefore have the other sign. */
enum { MGSETUP_SAME_SPIN, MGSETUP_GAMMA_5, MGSETUP_GAMMA_Y };

/* The operator to invert: D, or M = 2 kappa D. An action without kappa has M = D. */
enum { MGSETUP_D, MGSETUP_M };

/* Where fields lie. Device memory is aligned to 16 bytes, and work that fills it must be finished
 * before the call. */
enum { MGSETUP_HOST, MGSETUP_DEVICE };

/* The whole lattice, or the Schur complement on one parity, such as D_oo - D_oe D_ee^-1 D_eo.
 * Sites of the other parity are then neither read nor written, and their offsets do not matter. */
enum { MGSETUP_ALL_SITES, MGSETUP_EVEN_SITES, MGSETUP_ODD_SITES };

typedef struct mgsetup_solver mgsetup_solver;

typedef struct {
  size_t size;
  /* One of these two: a set-up file, or the text of one. Its `gauge` is not read, and it has no
   * [[measure]]. With `output`, the first set-up alone is stored there, or reused. */
  const char* setup_file;
  const char* setup_text;
  int dims[4]; /* Of the whole lattice. */
  int grid[4]; /* The ranks in each direction. Zeros mean one rank. */
  /* This rank's place on the grid. Null: ranks lie with x fastest. */
  const int* coords;
  /* Where each local site and each link starts, in complex numbers from the field's address. The
   * tables are [T][Z][Y][X] and [T][Z][Y][X][4], and are copied. Null: in that order, no gaps. */
  const int64_t* site_offsets;
  const int64_t* link_offsets;
  /* From one number of a site or a link to the next. 0 means 1. A site's components run through
   * colour fastest, then spin, then any flavour. A link is row-major. */
  int64_t site_stride;
  int64_t link_stride;
  int spin_map;
  int normalisation;
  int links_have_phases; /* They hold the action's present boundary phases; never staggered ones. */
  int backend;
  int gpu;
  int threads; /* The most for each rank. 0: ranks divide the cores. */
} mgsetup_options;

typedef struct {
  size_t size;
  double* const* x; /* `count` solutions. x[i] may be b[i]. */
  const double* const* b;
  int* iterations;   /* Null, or room for `count` results. */
  double* residuals; /* Likewise: the true |b - Dx| / |b|, of the system on all sites. */
  double tolerance;  /* For that residual. 0 means 1e-10. */
  size_t count;      /* 0 means 1. Many at once are much faster. */
  int memory;
  int sites;
  int dagger;
  int use_guess; /* Starts from x. Only for all sites. */
} mgsetup_system;

/* With MPI_COMM_NULL, the process works alone and MPI need not be running. */
int mgsetup_create(mgsetup_solver** solver, MPI_Comm comm, const mgsetup_options* options);

/* Copies the links, and keeps the null vectors. */
int mgsetup_set_links(mgsetup_solver* solver, const double* links, int memory);

/* Changes keys of [action], given as TOML such as "mass = 0.1", and keeps the null vectors. The
 * next solve makes the operators, once for all changes since the last. Another `kind` needs its
 * masses, such as mu, and its other own keys start from their defaults. */
int mgsetup_set_action(mgsetup_solver* solver, const char* keys);

/* With 0, makes new null vectors. Otherwise relaxes the present ones for so many steps. */
int mgsetup_setup(mgsetup_solver* solver, int refresh_steps);

/* Makes null vectors first, if there are none. After an error, no result is defined. */
int mgsetup_solve(mgsetup_solver* solver, const mgsetup_system* system);

/* Does not communicate, so it may follow MPI_Finalize. Null is allowed. It frees the GPU's memory.
 */
int mgsetup_destroy(mgsetup_solver* solver);

/* The error or the warnings of this thread's latest call, or "". Valid until its next call. */
const char* mgsetup_message(void);

#ifdef __cplusplus
}
#endif
#endif
