"""The Dataset type, its readers, splits and duplicates. No torch."""
