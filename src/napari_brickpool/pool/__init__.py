"""Hold bricks in slots on a device, and page, read, sample and reduce them."""
