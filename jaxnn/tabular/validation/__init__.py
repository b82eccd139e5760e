"""Cross-validation folds, and the scores on them."""
