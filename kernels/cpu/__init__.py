"""The CPU back end: Numba kernels with SIMD across vectors, a pool of threads, and BLAS."""

import os

# Numba's colours end in an escape code at exit, which under Open MPI would land after our JSON.
os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")
