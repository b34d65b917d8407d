"""Results on the host: pictures, contrast and files."""
