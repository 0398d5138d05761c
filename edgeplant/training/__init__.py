"""The training loop that tasks share, with its photos, augmentation and hardware."""
