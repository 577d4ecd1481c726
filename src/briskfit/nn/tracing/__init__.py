"""Passing arrays through layers: traced, symbolic or plain."""
