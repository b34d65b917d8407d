"""The process that `compiling.Compiler` starts. It does what its parent sends, until that stops."""

import os
import pickle
import sys
from contextlib import redirect_stdout, suppress

if __name__ == "__main__":
    # torch's threads wait for each other, so holding up one of them would stall all.
    if hasattr(os, "nice"):
        os.nice(10)
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            work = pickle.load(sys.stdin.buffer)
            with suppress(Exception), redirect_stdout(sys.stderr):  # the parent meets it again
                work()
            sys.stdout.buffer.write(b"\n")
            sys.stdout.buffer.flush()
