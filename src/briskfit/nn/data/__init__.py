"""What a model runs over: users' arrays matched to it and checked, and their epochs."""
