format_version: 1
description: >-
  FieldPlant (Moupojou et al., 2023; CC BY 4.0): field photos of cassava, corn and tomato, 27 classes, several to a
  photo. The root is a Roboflow export, as multi-label CSV or with boxes. The layout has never been checked against
  the real download.
data:
  root: ${EDGEPLANT_FIELDPLANT}
