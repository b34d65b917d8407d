"""The engine that asks a `brickpool serve`. Nothing here imports torch."""
