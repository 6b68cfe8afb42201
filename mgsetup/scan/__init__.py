"""Finds the block, vector count and effort of one level that cost least for a number of solves.

`candidates` lists what to try, `trials` runs and times it, and `best` writes the winner's file.
"""
