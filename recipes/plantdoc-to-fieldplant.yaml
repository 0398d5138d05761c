format_version: 1
description: >-
  FieldPlant under PlantDoc's class names, all of it as a test split, to score a model on photos from another
  source. Train and export with the recipe plantdoc, then run `edgeplant eval BUNDLE plantdoc-to-fieldplant`. Six
  classes are shared, by a model-labelled map; photos with none of them are skipped. The layout has never been
  checked against the real download of FieldPlant.
data:
  root: ${EDGEPLANT_FIELDPLANT}
  sources:
    - {path: ., split: test}
  label_map: fieldplant-to-plantdoc
