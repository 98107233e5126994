"""A trained model at work: its folder and its predictions."""
