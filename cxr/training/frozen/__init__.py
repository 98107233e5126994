"""Training heads on frozen backbones, as the sweep does."""
