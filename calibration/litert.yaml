# LiteRT's kernels add in 32 bits on every CPU, so weights keep all 8. Never run on ARM hardware.
format_version: 1
engine: litert
method: minmax
samples: 200
per_channel: true
symmetric: false
bias_correction: fast
reduce_range: false
equalise: true
rounding: error
