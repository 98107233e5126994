"""Fitting a network: recipes, augmentation and the loop. Arrays in, weights and history out."""
