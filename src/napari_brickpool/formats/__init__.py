"""Files to NumPy and back. No torch."""
