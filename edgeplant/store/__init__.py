"""Recipes, runs and studies on disk. What older files need is in `runtime.migrations`."""
