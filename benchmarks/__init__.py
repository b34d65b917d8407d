"""`python -m benchmarks`: ceilings, baselines and the product, in one run."""
