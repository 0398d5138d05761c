"""Classification gives a photo one label, or several."""
