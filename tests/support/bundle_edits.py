"""Copies of a bundle that differ from it in one way."""

import json
import shutil

import numpy as np

from edgeplant.runtime.files import sha256_of


def edited(bundle, folder, **changes):
    """Copy a bundle to `folder`, with these keys of its manifest changed."""
    shutil.copytree(bundle, folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | changes))
    return folder


def with_other_answers(bundle, folder):
    """Copy a classifier's bundle to `folder`, with reference outputs that its model does not give."""
    shutil.copytree(bundle, folder)
    with np.load(folder / "references.npz") as stored:
        arrays = {name: array if name == "inputs" else array[:, ::-1] for name, array in stored.items()}
    np.savez(folder / "references.npz", **arrays)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["hashes"]["references.npz"] = sha256_of(folder / "references.npz")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder
