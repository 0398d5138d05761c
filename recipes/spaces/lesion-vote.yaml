# The default search space for a lesion vote: `model` is the finder. Copy it under `search:` to change it.
space:
  model.name: [unet-resnet18, unet-mobilenetv2_100]
  model.stages:
    choices: [1, 2, 3]
    when: {model.name: [unet-resnet18, unet-mobilenetv2_100]}
  model.width: [0.5, 1.0]
  model.imgsz: [192, 256, 384, 512]  # the longer side; the other follows the photos
  classifier.name: [resnet18, mobilenetv2_100]
  classifier.stages: [2, 3]
  classifier.imgsz: [32, 48, 64]
  export.engine: default  # the engines that run on any CPU
  export.precision: [fp32, int8]
  export.calibration.samples:
    choices: [64, 128]
    when: {export.precision: int8}
