"""The self-test's own models, which need no dataset, no download and no package beyond the runtime's.

`networks` writes them with weights that are set by hand, so `cases` knows the right answers without any engine.
"""
