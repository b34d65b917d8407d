"""The Brick pool dock: open, load and preview."""
