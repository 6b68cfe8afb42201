"""Fermion actions: the `protocol`, the `registry`, and a folder for each family."""
