"""Networks: layers, models, losses and optimizers, as NumPy maths that the compiler traces."""
