"""Writers put labels on disk in other tools' formats. `data.convert.WRITERS` has a row for each dataset format.

This file imports nothing, since `prelabels` must load on the base install and its siblings need the `train` extra.
"""
