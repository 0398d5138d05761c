# The default search space for segmenters. Keys are recipe keys; copy it under `search:` to change it.
space:
  model.name: &light
    - unet-resnet18
    - unet-efficientnet_lite0
    - unet-mobilenetv2_100
    - unet-mobilenetv3_small_100
    - unet-mobilenetv4_conv_small
  model.stages: [2, 3]  # the encoder's depth
  model.width: [0.5, 1.0]  # the decoder's
  model.imgsz: [256, 320, 384, 512, 640]  # the longer side; the other follows the photos
  model.prune:
    choices: [0.0, 0.35, 0.5]
    when: {model.name: *light}
  train.distill: [0.0, 0.7]  # from the most accurate training so far
  export.engine: default  # the engines that run on any CPU
  export.precision: [fp32, int8]
  export.calibration.method:
    choices: [minmax, average]
    when: {export.precision: int8}
  export.calibration.samples:
    choices: [32, 64]
    when: {export.precision: int8}
