format_version: 1
description: >-
  A PlantDoc detector from YOLOv8n's COCO weights, for a GPU. This recipe has never been run. YOLOv8n is published
  at about 0.60 mAP50 on PlantDoc, by Ultralytics' own trainer. The data is as for the recipe plantdoc.
task: detect
data:
  root: ${EDGEPLANT_PLANTDOC}
model: {name: yolov8n, imgsz: 640}
train: {epochs: 100, batch_size: 32}
