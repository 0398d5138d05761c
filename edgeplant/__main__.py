"""Runs the command line as `python -m edgeplant`."""

from edgeplant.cli import main

main()
