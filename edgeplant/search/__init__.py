"""Optimizers with an ask and tell interface. They know variables only by name, and nothing of models or devices."""
