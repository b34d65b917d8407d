"""Pack, fetch, verify and unpack sidecars, and make the sample dataset."""
