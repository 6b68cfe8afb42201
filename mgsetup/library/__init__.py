"""The hierarchy as other programs hold it: arrays in, arrays out, and errors on every rank."""
