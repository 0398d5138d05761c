"""From a trained network to a bundle that is calibrated, scored and gated."""
