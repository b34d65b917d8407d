"""The errors that a user can cause."""


class BrickpoolError(Exception):
    """Bad input. The message names the file or value, the cause and the remedy."""


class DoesNotFit(BrickpoolError, RuntimeError):
    """A region or a result needs more memory than there is."""


class Cancelled(BrickpoolError):
    """The caller stopped a load or a pack."""
