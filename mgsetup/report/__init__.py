"""Shows what set-ups and ensembles hold. Nothing here needs a device or Prefect, or takes a lock.

`locate` finds what a path names, and `view` and `ensemble` read it. The same `tables` go to the
terminal, to Markdown (`summary`) and to HTML (`page`). Only the page's plots load matplotlib.
"""
