"""Decode a pool's bytes into values, units and colours."""
