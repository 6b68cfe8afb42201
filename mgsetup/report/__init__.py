"""Shows what set-ups and ensembles hold. Nothing here needs a device or Prefect, or takes a lock.

`view` reads a set-up folder, `tables` and `ensemble` arrange what was read, and the same tables go
to the terminal, to Markdown (`summary`) and to HTML (`page`). Only `page` loads matplotlib.
"""
