"""A file for each family of layers. `briskfit.layers` lists the public ones."""
