# VNNI adds in 32 bits, so weights keep all 8.
format_version: 1
engine: openvino
method: minmax
samples: 300
per_channel: true
symmetric: true
bias_correction: fast
reduce_range: false
equalise: true
rounding: error
