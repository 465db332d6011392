"""Training a vocabulary, beside other trainers."""
