"""Every method of the back-end protocol against its NumPy twin, through the protocol alone."""
