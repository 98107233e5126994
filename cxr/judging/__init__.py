"""Judging what exists, without training: anyone's model or reads, and the study's own labels."""
