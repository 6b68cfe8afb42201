"""Krylov solvers and polynomial filters, each over a batch of vectors."""
