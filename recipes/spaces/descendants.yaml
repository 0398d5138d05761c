# The space of a search with --init, for faster descendants of a trained model. The search adds `model.imgsz`, from the
# model's own size down, and `model.prune`, from its own share up.
space:
  train.mode: [finetune, unchanged]  # unchanged: the model's own weights, with no training
  train.distill:
    choices: [0.5, 0.0]  # from the model itself
    when: {train.mode: finetune}
  train.qat:
    choices: [false, true]
    when: {train.mode: finetune}
  export.engine: default  # the engines that run on any CPU
  export.precision: [fp32, int8]
  export.calibration.method:
    choices: [minmax, average]
    when: {export.precision: int8}
