"""From a model and the form of its data to a compiled program, and running that program."""
