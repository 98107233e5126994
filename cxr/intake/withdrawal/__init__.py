"""Withdrawing a patient, and erasing them everywhere."""
