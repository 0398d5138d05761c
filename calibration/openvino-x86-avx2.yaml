# x86 without VNNI adds pairs of products in 16 bits, which 8-bit weights can overflow; 7-bit ones cannot.
format_version: 1
engine: openvino
method: minmax
samples: 300
per_channel: true
symmetric: true
bias_correction: fast
reduce_range: true
equalise: true
rounding: error
