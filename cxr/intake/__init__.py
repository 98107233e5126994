"""Making a study, and changing its data."""
