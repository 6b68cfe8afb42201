"""Fermion actions, one file each."""
