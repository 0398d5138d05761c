"""The host side of measuring: starting processes and talking to them."""
