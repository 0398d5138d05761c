"""Plots and self-contained HTML pages, made from stored results."""
