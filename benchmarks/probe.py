"""The peer for accuracy: scikit-learn's logistic regression on a frozen DINOv2-S, at 168 px.

It shares no code with edgeplant.
"""

import numpy as np
from PIL import Image

from benchmarks.stock import MEAN, SCALE, Photos

SIDE = 168
INVERSE_PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)


def features(photos: Photos) -> np.ndarray:
    """The class token beside the mean patch, (photos, 768)."""
    import timm
    import torch

    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=SIDE).eval()
    rows = []
    for start in range(0, len(photos), 32):
        images = [Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path, _ in photos[start : start + 32]]
        pixels = (np.stack(images).transpose(0, 3, 1, 2).astype(np.float32) - MEAN) * SCALE
        with torch.no_grad():
            tokens = model.forward_features(torch.from_numpy(pixels))
        rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).numpy())
    return np.concatenate(rows)


def predict(train: Photos, val: Photos, test: Photos) -> np.ndarray:
    """The class index of each test photo, with the penalty that is most accurate on val."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    train_features = features(train)
    val_features = features(val)
    heads = [
        make_pipeline(StandardScaler(), LogisticRegression(C=inverse_penalty, max_iter=1000))
        for inverse_penalty in INVERSE_PENALTIES
    ]
    for head in heads:
        head.fit(train_features, [label for _, label in train])
    best = max(heads, key=lambda head: head.score(val_features, [label for _, label in val]))
    return best.predict(features(test))
