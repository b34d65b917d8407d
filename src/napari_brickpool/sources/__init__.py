"""Find fields, open their bricks, and work out the memory that they need. No torch."""
