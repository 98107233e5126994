"""Splits, withdrawals, decisions and looks at the test split, kept where no checkout can take them back."""
