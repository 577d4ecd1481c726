"""Code that `fit` calls between epochs and between batches."""
