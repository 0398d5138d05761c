# The default search space for classifiers. Keys are recipe keys; copy it under `search:` to change it.
space:
  # DINOv2 takes part only with its pretrained weights, and dinov2-base only where there is a GPU.
  model.name:
    - resnet18
    - efficientnet_lite0
    - mobilenetv2_100
    - mobilenetv3_small_100
    - mobilenetv4_conv_small
    - efficientnet_b0
    - dinov2-small
    - dinov2-base
  model.stages: {choices: [1, 2, 3, null], ordered: true}  # null is the whole network
  model.imgsz: [32, 48, 64, 96, 112, 128, 160, 168, 224, 336, 448]  # those over 224 only for photos that are as large
  train.mode:
    choices: [finetune, logistic]  # logistic fits only a linear head, to frozen features
    when: {model.pretrained: true}
  train.freeze:
    choices: [0, 1, 2, 3]  # stages, whose outputs are then cached
    when: {model.pretrained: true, train.mode: finetune}
  model.prune:
    choices: [0.0, 0.35, 0.5, 0.65]  # each about halves the weights
    when:
      model.name: &convolutional
        [resnet18, efficientnet_lite0, mobilenetv2_100, mobilenetv3_small_100, mobilenetv4_conv_small, efficientnet_b0]
      train.mode: finetune
      train.freeze: 0
  train.distill:
    choices: [0.0, 0.7]  # from the most accurate training so far
    when: {train.mode: [finetune, linear-probe]}
  train.lr:
    low: 0.001
    high: 0.004
    log: true
    steps: 3
    # Any other model, optimizer or mode that you fix keeps its own default rate.
    when: {model.name: *convolutional, train.optimizer: adamw, train.mode: finetune}
  export.engine: default  # the engines that run on any CPU
  export.precision: [fp32, int8]
  export.calibration.method:
    choices: [minmax, percentile]
    when: {export.precision: int8}
  export.calibration.samples:
    choices: [128, 256]  # fewer miss the extremes of single channels
    when: {export.precision: int8}
exclude:
  # A last feature map smaller than the 3x3 kernel: most weights would multiply padding, and add size for little.
  - {model.stages: 3, model.imgsz: 32}
  - {model.stages: null, model.imgsz: [32, 48, 64]}
  # DINOv2 cuts its input into patches of 14 px, and the others halve theirs five times.
  - {model.name: [dinov2-small, dinov2-base], model.imgsz: [32, 48, 64, 96, 128, 160]}
  - {model.name: *convolutional, model.imgsz: [112, 168]}
  # With every stage frozen, the mode logistic is both quicker and better.
  - {model.stages: 1, train.freeze: [1, 2, 3]}
  - {model.stages: 2, train.freeze: [2, 3]}
  - {model.stages: 3, train.freeze: 3}
