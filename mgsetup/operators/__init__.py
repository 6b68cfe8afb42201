"""The operator protocols, the even-odd reduction and the coarse operator."""
