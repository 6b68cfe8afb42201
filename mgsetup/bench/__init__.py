"""The measurements behind `mgsetup bench`."""
