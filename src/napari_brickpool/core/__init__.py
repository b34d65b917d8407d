"""The vocabulary that every other package shares: errors, regions, sizes and progress."""
