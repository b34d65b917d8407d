"""Read and write files, local or remote, as NumPy arrays. Nothing here imports torch."""
