"""The runs behind docs/results.md: their commands, their figures as CSV files, and the tables from those."""
