"""What a viewer has loaded, and the jobs that load it and compute its previews."""
