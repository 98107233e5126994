"""Fitting a network: recipes, augmentation, the loop and the sweep. Arrays in, weights and history out."""
