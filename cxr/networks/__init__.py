"""Network architectures, their input and their pretrained weights."""
