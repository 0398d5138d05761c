"""The host side of a device: its file, its address, and the link to it.

A new transport is a module with a subclass of `link.Link`, and a row of `transports.TRANSPORTS`.
"""
