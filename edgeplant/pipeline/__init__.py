"""One model's way from photos to a scored bundle.

`factory.pipeline_for` gives a task's trainer, exporter and cost probe, which `protocols` describes. They return
values, and keep no state but caches. This file imports nothing, since `predict` and `compose` need no extra.
"""
