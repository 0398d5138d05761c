# WebAssembly adds in 32 bits on every CPU, so weights keep all 8.
format_version: 1
engine: onnxruntime
method: minmax
samples: 200
per_channel: true
symmetric: false
bias_correction: fast
reduce_range: false
equalise: true
rounding: error
