"""`eval`: the score of a run or a bundle on one split."""

from edgeplant.pipeline.evaluator import evaluate as evaluate
