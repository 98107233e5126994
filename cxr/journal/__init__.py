"""Splits, withdrawals and decisions, kept where no checkout can take them back."""
