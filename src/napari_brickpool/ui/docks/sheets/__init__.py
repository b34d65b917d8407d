"""The "Sheets" dock: planes, unrolled views, surfaces, lines and points."""
