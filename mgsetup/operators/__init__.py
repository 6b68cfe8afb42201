"""The operator protocol, the even-odd reduction and the coarse stencil."""
