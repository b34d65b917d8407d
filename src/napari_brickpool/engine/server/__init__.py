"""`brickpool serve`: an engine for each client, over pools that they share. It needs no Qt."""
