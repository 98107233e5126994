"""A trained model at work: its folder, predictions, explanations and export."""
