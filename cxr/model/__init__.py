"""A trained model: its folder, predictions, explanations and export. It needs nothing from training."""
