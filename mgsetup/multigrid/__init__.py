"""The multigrid, written once for any operator and any back end."""
