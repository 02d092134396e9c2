"""Judges rules against evidence, and chooses fixes."""
