"""The CPU back end. `backend` is its interface, and the rest are numba kernels."""
