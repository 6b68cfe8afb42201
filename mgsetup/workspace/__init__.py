"""What a stage works on: the record of a set-up, its fields on the device, and its progress."""
