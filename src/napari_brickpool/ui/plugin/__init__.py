"""The entry points that napari and scripts call: the reader, the writers and the launcher."""
