format_version: 1
description: >-
  PlantDoc (Singh, Jain, Jain, Kayal, Kumawat and Batra, 2019; CC BY 4.0): photos of leaves from the web, with
  boxes. The root is what `edgeplant data fetch plantdoc` writes, or a Roboflow export. Checked against
  Roboflow's YOLO export.
task: detect
data:
  root: ${EDGEPLANT_PLANTDOC}
