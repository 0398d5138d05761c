"""`compose`: a lesion finder and a classifier as one bundle."""

from edgeplant.pipeline.export.compose import compose as compose
