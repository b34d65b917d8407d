"""Make sidecars from other volumes."""
