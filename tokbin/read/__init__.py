"""Reading sources. Local reading needs numpy and nothing else."""
