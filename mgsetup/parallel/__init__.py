"""The ranks: how they talk, and how they divide a lattice."""
