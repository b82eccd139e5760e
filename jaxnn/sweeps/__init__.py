"""Map a trial over seeds and hyperparameters. It is independent of models and training."""
