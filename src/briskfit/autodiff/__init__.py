"""Forward and reverse differentiation of graphs, from one table of rules."""
