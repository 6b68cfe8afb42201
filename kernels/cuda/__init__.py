"""The CUDA back end: kernels in src/, specialised and compiled at run time by NVRTC."""
