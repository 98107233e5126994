"""The criteria that a candidate must meet, and the verdict. No torch."""
