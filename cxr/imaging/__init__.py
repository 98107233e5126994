"""From an image file to the pixels that a network sees."""
