"""The study's images and patients: who is one patient, who has withdrawn, and who is in which split."""
