"""The loaded fields of one viewer, and the lazy layers that show their slices."""
