/* The way into Python, which libmgsetup lends to libDDalphaAMG. It is not public. */
#include <mpi.h>
#include <stdint.h>

/* For one rank. No Fortran handle is this large. */
#define ALONE (1L << 32)

/* For the format "K". */
#define ADDRESS(pointer) ((unsigned long long)(uintptr_t)(pointer))

/* Calls a function of mgsetup.capi, with a tuple as Py_BuildValue makes it. */
int mgsetup_private_call(const char* function, const char* format, ...);

/* Starts Python on all ranks, or fails on all. Gives comm's Fortran handle, or ALONE. */
int mgsetup_private_join(MPI_Comm comm, long* handle);
