"""Images, labels, duplicates and splits: arrays and frames in, arrays and frames out."""
