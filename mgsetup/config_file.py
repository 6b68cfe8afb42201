"""The public name of the set-up file's reader."""

from mgsetup.config.file import load_setup

__all__ = ["load_setup"]
