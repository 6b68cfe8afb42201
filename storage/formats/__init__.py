"""Gauge and vector files, ours and other codes'. Sizes and positions are always (x, y, z, t)."""
