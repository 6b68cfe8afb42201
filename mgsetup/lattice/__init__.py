"""A rank's box of the lattice, and what lives on it: fields, links, noise and their halos."""
