"""How a client and a server show each other that they know the token, without ever sending it.

While a server is down, any user of its machine could listen on its port. So the server first
refuses a connection with a challenge. The client comes back with a proof for that challenge and
one of its own, and the server answers with a proof for both.
"""

import hmac
import secrets

from packaging.version import InvalidVersion, Version

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.version import VERSION

PROTOCOL = 1
"""Raise it whenever a query, an answer or a frame changes."""
LOOPBACK = "127.0.0.1"
PORT_IS_TAKEN = "Choose another port, or leave it out."
VERSION_HEADER, CHALLENGE_HEADER = "Brickpool-Version", "Brickpool-Challenge"
NONCE_HEADER, PROOF_HEADER = "Brickpool-Nonce", "Brickpool-Proof"


def new_token() -> str:
    return secrets.token_urlsafe(24)


def own_version() -> str:
    return f"{VERSION}+protocol.{PROTOCOL}"


def check_version(theirs: str, server: str) -> None:
    """Raise unless a server has our own version, which is all that gives equal answers."""
    try:
        is_older = Version(theirs) < Version(own_version())
    except InvalidVersion:
        raise BrickpoolError(f"{server} is no `brickpool serve`. Check the address.") from None
    if theirs != own_version():
        raise BrickpoolError(
            f"The server at {server} has napari-brickpool {theirs}, and this machine has "
            f"{own_version()}. Upgrade it on {'the server' if is_older else 'this machine'}."
        )


def proof(token: str, role: str, challenge: str, nonce: str) -> str:
    """`role` is "client" or "server", so that neither proof can stand in for the other."""
    return hmac.new(token.encode(), ascii((role, challenge, nonce)).encode(), "sha256").hexdigest()


def is_proof(given: str, token: str, role: str, challenge: str, nonce: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, proof(token, role, challenge, nonce))
