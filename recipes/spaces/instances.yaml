# The default search space for instances. Keys are recipe keys; copy it under `search:` to change it.
space:
  model.name:  # in the order of their promise
    [yolo11n-seg, yolov8n-seg, yolo26n-seg, yolo-resnet18-seg, mask-rcnn-resnet18]
  model.width: [0.5, 0.75, 1.0]
  model.depth:
    choices: [1.0, 2.0]
  model.imgsz: [192, 256, 320, 384, 512, 640]  # the longer side; the other follows the photos
  train.freeze:
    choices: [0, 2]  # stages
    when: {model.pretrained: true}
  model.prune: [0.0, 0.25, 0.5]
  train.distill: [0.0, 0.5]  # from the most accurate training so far
  train.lr:
    low: 0.001
    high: 0.004
    log: true
    steps: 3
    # Any other model, optimizer or mode that you fix keeps its own default rate.
    when:
      model.name: [yolo11n-seg, yolov8n-seg, yolo26n-seg, yolo-resnet18-seg]
      train.optimizer: adamw
      train.mode: finetune
  export.engine: default  # the engines that run on any CPU
  export.precision: [fp32, int8]
  export.calibration.method:
    choices: [minmax, average]
    when: {export.precision: int8}
  export.calibration.samples:
    choices: [64, 128]
    when: {export.precision: int8}
exclude:
  - {train.freeze: 2, model.prune: [0.25, 0.5]}  # pruned stages must learn anew
