"""What labels teach: the head, the transfer, and how far to trust it."""
