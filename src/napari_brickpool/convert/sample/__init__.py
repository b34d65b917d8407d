"""Make the sample dataset, a synthetic scroll."""
