"""What a plan sets aside on a card and on the host, and the limits that this rests on."""
