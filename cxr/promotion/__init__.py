"""From a registered candidate to a champion: reviews and decisions."""
