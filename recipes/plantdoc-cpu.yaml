format_version: 1
description: >-
  A PlantDoc detector that trains on two CPU cores within half an hour. The data is as for the recipe plantdoc.
task: detect
data:
  root: ${EDGEPLANT_PLANTDOC}
model: {name: yolo-resnet18, imgsz: 192}
train: {epochs: 12, freeze: 3, lr: 0.002}
export: {engine: openvino}
