format_version: 1
description: >-
  A PlantDoc detector that trains on two CPU cores within half an hour. The data is as for the recipe plantdoc.
task: detect
data:
  root: ${EDGEPLANT_PLANTDOC}
model: {name: yolo-efficientnet_lite0, width: 0.5, imgsz: 160}
train: {epochs: 3, passes: 4, freeze: 2, lr: 0.002, crop_teacher: dinov2-small}
export: {engine: openvino}
