"""Tensors to tensors: one small interface, three back ends."""
