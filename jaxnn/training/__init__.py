"""`fit`: the training loop, with its validation, recording, early stopping and checkpoints."""
