"""Training a vocabulary: counting pieces, merging and pruning."""
