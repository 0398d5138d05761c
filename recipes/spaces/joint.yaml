# Detectors against classifiers, on data with boxes: `--space joint`. Both are scored on the classes in each photo.
space:
  model.name: [resnet18, mobilenetv2_100, yolo-resnet18, yolo11n]
  model.stages:
    choices: [2, 3, null]
    ordered: true
    when: {model.name: [resnet18, mobilenetv2_100, yolo-resnet18]}
  model.imgsz: [64, 96, 128, 192, 256, 320]
  train.lr: {low: 0.001, high: 0.004, log: true, steps: 3}
  export.engine: default  # the engines that run on any CPU
  export.precision: [fp32, int8]
