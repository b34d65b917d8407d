"""What a server and its clients share: their messages, and how those travel. It needs no torch."""
