"""Sources and correlators."""
