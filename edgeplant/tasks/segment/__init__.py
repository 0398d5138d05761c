"""Segmentation gives every pixel a class, and from those a leaf its severity."""
