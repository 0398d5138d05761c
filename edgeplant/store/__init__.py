"""Recipes, runs and studies on disk."""
