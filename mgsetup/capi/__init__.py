"""The C libraries. The C in `src` only passes each call on to `entry.call`."""
