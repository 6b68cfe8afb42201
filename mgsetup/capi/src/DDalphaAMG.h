/* mgsetup's solver behind the library interface of DDalphaAMG, for programs written for that.
 *
 * Calls are collective. After an error, `success` is 0 and standard error has the cause. Arrays of
 * four run t, z, y, x. Fields are complex doubles in host memory, on both parities. */
#ifndef MGSETUP_DDALPHAAMG_H
#define MGSETUP_DDALPHAAMG_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MAX_MG_LEVELS 4

typedef struct init {
  MPI_Comm comm_cart;
  /* Cart_coords places the ranks. Without it comm_cart does, if it is Cartesian, or else they lie
   * with x fastest. Cart_rank is not called. */
  int (*Cart_rank)(MPI_Comm comm, const int coords[], int* rank);
  int (*Cart_coords)(MPI_Comm comm, int rank, int maxdims, int coords[]);
  int global_lattice[4];
  int procs[4];
  int block_lattice[4]; /* Zeros are chosen to fit. */
  /* 0: periodic. 1: the last time links are negated. 2: each link gets exp(i pi theta / L). */
  int bc;
  double theta[4];
  int number_of_levels; /* At least 2 are made, and no more than fit. */
  int number_openmp_threads;
  double kappa;
  double mu;
  double csw;
  char* init_file;         /* Ignored. */
  unsigned int* rnd_seeds; /* Null, or one for each rank. The first is used. */
} DDalphaAMG_init;

/* Blocks and numbers of vectors take effect at the next DDalphaAMG_setup. */
typedef struct parameters {
  int method;          /* Ignored. */
  int interpolation;   /* Ignored. */
  int mixed_precision; /* Ignored. */
  int block_lattice[MAX_MG_LEVELS][4];
  int mg_basis_vectors[MAX_MG_LEVELS - 1];
  int setup_iterations[MAX_MG_LEVELS]; /* Only counted: the set-up runs to its own tolerance. */
  int smoother_iterations;             /* Stays 0, so that tmLQCD always sends its kappa. */
  double kcycle_tolerance;             /* Ignored. */
  double coarse_tolerance;             /* Ignored. */
  double kappa;
  double mu; /* The doublet takes it as mubar. */
  double mu_odd_shift;
  double mu_even_shift;
  double mu_factor[MAX_MG_LEVELS];
  /* The doublet's D has the term (-epsbar + i shift gamma5) tau1, with the site's shift. */
  double epsbar;
  double epsbar_ig5_odd_shift;
  double epsbar_ig5_even_shift;
  double epsbar_factor[MAX_MG_LEVELS]; /* Ignored. */
  /* From local coordinates to the offset, in doubles, of a row-major link or of 4 x 3 components.
   * Direction 0 is t. Null: x runs fastest, with no gaps. They are tabulated when they change. */
  int (*conf_index_fct)(int t, int z, int y, int x, int direction);
  int (*vector_index_fct)(int t, int z, int y, int x);
  int print; /* Below 0, only errors and warnings are printed. */
} DDalphaAMG_parameters;

typedef struct status {
  int success;
  double info; /* Of a solve, the true relative residual of its last system. */
  double time;
  double coarse_time; /* Always 0: timing the coarse lattices would stall the GPU. */
  int iter_count;
  int coarse_iter_count; /* On the coarsest lattice. */
} DDalphaAMG_status;

/* Fills `parameters` with defaults. `success` is the number of levels. */
void DDalphaAMG_initialize(DDalphaAMG_init* init, DDalphaAMG_parameters* parameters,
                           DDalphaAMG_status* status);
void DDalphaAMG_get_parameters(DDalphaAMG_parameters* parameters);
/* These three keep the null vectors. After a failure, solves fail until the cause is replaced. */
void DDalphaAMG_update_parameters(DDalphaAMG_parameters* parameters, DDalphaAMG_status* status);
/* Negates mu and its shifts. `info` is the new mu. */
void DDalphaAMG_change_mu_sign(DDalphaAMG_status* status);
/* Copies periodic links. `success` is 2 if there are vectors; `info` is 3 times the plaquette. */
void DDalphaAMG_set_configuration(double* links, DDalphaAMG_status* status);
/* The rank's links, in the order of a null conf_index_fct. The format is found from the file. */
void DDalphaAMG_read_configuration(double* links, char* path, int format,
                                   DDalphaAMG_status* status);

/* New null vectors, and passes that improve them. `success` counts the passes. */
void DDalphaAMG_setup(DDalphaAMG_status* status);
void DDalphaAMG_update_setup(int passes, DDalphaAMG_status* status);

void DDalphaAMG_apply_operator(double* out, double* in, DDalphaAMG_status* status);
void DDalphaAMG_solve(double* out, double* in, double tol, DDalphaAMG_status* status);
/* D(-)^-1 G D(+)^-1 G in, where G is gamma5 and the sign is that of mu and its shifts. `_odd`
 * zeroes the even sites after each G. No parameter is left changed. */
void DDalphaAMG_solve_squared(double* out, double* in, double tol, DDalphaAMG_status* status);
void DDalphaAMG_solve_squared_odd(double* out, double* in, double tol, DDalphaAMG_status* status);

/* Flavour 1 has tau3 = +1. Here G is gamma5 tau1, and the sign is that of the shift of epsbar. */
void DDalphaAMG_solve_doublet(double* out1, double* in1, double* out2, double* in2, double tol,
                              DDalphaAMG_status* status);
void DDalphaAMG_solve_doublet_with_guess(double* out1, double* in1, double* out2, double* in2,
                                         double tol, DDalphaAMG_status* status);
void DDalphaAMG_solve_doublet_squared_odd(double* out1, double* in1, double* out2, double* in2,
                                          double tol, DDalphaAMG_status* status);
/* The same for `count` shifts of epsbar, each with its own tolerance and results. */
void DDalphaAMG_solve_ms_doublet(double** out1, double* in1, double** out2, double* in2,
                                 double* even_shifts, double* odd_shifts, int count, double* tol,
                                 DDalphaAMG_status* status);
void DDalphaAMG_solve_ms_doublet_squared_odd(double** out1, double* in1, double** out2, double* in2,
                                             double* even_shifts, double* odd_shifts, int count,
                                             double* tol, DDalphaAMG_status* status);

/* A new Cartesian communicator, which the caller frees. */
MPI_Comm DDalphaAMG_get_communicator(void);

/* Drop the null vectors, and drop everything. */
void DDalphaAMG_free(void);
void DDalphaAMG_finalize(void);

#ifdef __cplusplus
}
#endif
#endif
