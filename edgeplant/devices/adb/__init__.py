"""The transport for an Android phone over `adb`: `link.py` times a model on it, and `phone.py` talks to it."""
