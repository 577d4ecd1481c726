"""`Trainer`: gradient steps on any parametric function."""
