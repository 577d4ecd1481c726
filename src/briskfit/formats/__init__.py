"""Files that other programs read or write, made from plain arrays, configs and graphs."""
