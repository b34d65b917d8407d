"""Follow the sheets: samples on planes, lines and surfaces, and around the scroll's axis."""
