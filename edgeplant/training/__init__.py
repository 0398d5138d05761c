"""The training loop that tasks share, with its augmentation, adaptation losses and hardware."""
