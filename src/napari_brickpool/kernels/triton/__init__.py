"""The CUDA back end. `backend` is its interface, and the rest are Triton kernels."""
