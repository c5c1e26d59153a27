"""One loop nest for each kind of primitive."""
