"""Which conversation a call belongs to, which call it goes on from, and how the two differ."""
