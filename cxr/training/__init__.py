"""Fitting networks: the loop, augmentation and workers. Arrays in, weights and history out."""
