"""DDalphaAMG's library interface. As that does, it names the actions that it serves."""
