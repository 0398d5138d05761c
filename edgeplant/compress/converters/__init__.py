"""A converter for each engine."""
