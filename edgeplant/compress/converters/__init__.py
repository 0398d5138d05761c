"""A converter for each engine. `compress.Converter` says what such a module must have."""
