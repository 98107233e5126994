"""Pages, plots and advice for people to read."""
