"""Scores and reads that come from outside cxr: a vendor's product, or the hospital's own readers."""
