"""Spaces, swarms and the choice of a winner. They know nothing of models or devices."""
