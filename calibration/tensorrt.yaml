# TensorRT takes only symmetric INT8, and a GPU's sums cannot overflow.
format_version: 1
engine: tensorrt
method: minmax
samples: 200
per_channel: true
symmetric: true
bias_correction: fast
reduce_range: false
equalise: true
rounding: error
