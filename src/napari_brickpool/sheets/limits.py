"""What a section may be asked for. No torch, so that widgets can import it."""

STATISTICS = ("mean", "max", "sum", "stdev")
MAX_THICKNESS = 1024
MAX_SIDE, MAX_PIXELS = 2**17, 2**28
