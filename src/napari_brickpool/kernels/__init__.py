"""Kernels from tensors to tensors, with one interface and three back ends."""
