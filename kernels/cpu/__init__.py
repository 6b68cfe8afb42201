"""The CPU back end: Numba kernels with SIMD across vectors, a pool of threads, and BLAS."""
