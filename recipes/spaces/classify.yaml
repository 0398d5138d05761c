# The default search space for classifiers. Keys are recipe keys; copy it under `search:` to change it.
space:
  # The EfficientNet and MobileNet are the variants with ReLU6, which keep their accuracy in INT8.
  model.name: [resnet18, efficientnet_lite0, mobilenetv2_100]
  model.stages: {choices: [1, 2, 3, null], ordered: true}  # null is the whole network
  model.imgsz: [32, 48, 64, 96, 128, 160, 224]
  model.prune:
    choices: [0.0, 0.35, 0.5, 0.65]  # each about halves the weights
    when: {model.name: [resnet18, efficientnet_lite0, mobilenetv2_100]}
  train.distill: [0.0, 0.7]  # from the most accurate training so far
  train.lr:
    low: 0.001
    high: 0.004
    log: true
    steps: 3
    # Any other model, optimizer or mode that you fix keeps its own default rate.
    when: {model.name: [resnet18, efficientnet_lite0, mobilenetv2_100], train.optimizer: adamw, train.mode: finetune}
  export.engine: default  # the engines that run on any CPU
  export.precision: [fp32, int8]
  export.calibration.method:
    choices: [minmax, average, percentile]
    when: {export.precision: int8}
  export.calibration.samples:
    choices: [64, 128, 256]
    when: {export.precision: int8}
  export.calibration.bias_correction:
    choices: [none, fast]
    when: {export.precision: int8, export.engine: bias-correcting}
# A last feature map smaller than the 3x3 kernel: most weights would multiply padding, and add size for little.
exclude:
  - {model.stages: 3, model.imgsz: 32}
  - {model.stages: null, model.imgsz: [32, 48, 64]}
