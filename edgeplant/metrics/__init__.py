"""Scores and their intervals, from results and labels. No torch."""
