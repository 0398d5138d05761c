"""This package holds the Dataset type, its readers and writers, splits and duplicates. It imports no torch."""
