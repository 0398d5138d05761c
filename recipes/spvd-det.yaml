format_version: 1
description: >-
  SPVD-DET (IEEE DataPort, doi 10.21227/hq1q-jp43): photos with boxes. Download it yourself; its format is inferred.
  The layout has never been checked against the real download.
task: detect
data:
  root: ${EDGEPLANT_SPVD_DET}
