"""Comparing new images with what the champion saw on validation. It reports, and never trains or decides."""
