"""Staggered fermions: the one-link action, asqtad and HISQ."""
