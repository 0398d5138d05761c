format_version: 1
description: >-
  BRACOL (Krohling, Esgario and Ventura, 2019): crops of coffee leaf symptoms, five classes, a folder per split and
  class. The root is what `edgeplant data fetch bracol` writes. Checked against a resized copy.
task: classify
data:
  root: ${EDGEPLANT_BRACOL}
