"""Checkpoints and file formats. Takes arrays and plain records."""
