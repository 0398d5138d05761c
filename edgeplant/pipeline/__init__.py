"""One model's way from photos to a scored bundle: values in, values out."""
