"""Wilson, clover and twisted-mass fermions."""
