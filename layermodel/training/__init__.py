"""Training: `Trainer` for any model, `Ranker` for the zoo, and metrics."""
