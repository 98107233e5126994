"""What a label means: the task and its findings, class folders and label tables."""
