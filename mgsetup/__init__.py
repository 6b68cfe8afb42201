"""A resumable set-up pipeline for lattice-QCD multigrid."""
