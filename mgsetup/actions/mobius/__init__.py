"""Domain-wall fermions: Shamir, Möbius and zMöbius."""
