"""Compression techniques."""
