"""Builds the phone app, whose own code is in web/app/, around a bundle."""
