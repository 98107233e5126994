"""Searching the data for duplicates and shortcuts."""
