"""Check sidecars against their checksums, their sources and each other."""
