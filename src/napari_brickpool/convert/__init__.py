"""Making sidecars."""
