"""Models and their parts as plain values, and back."""
