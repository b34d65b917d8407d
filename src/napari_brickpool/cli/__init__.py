"""The `brickpool` command."""
