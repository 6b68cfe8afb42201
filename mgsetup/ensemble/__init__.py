"""Many configurations with the same settings. Nothing here imports Prefect or starts a job.

`settings` reads the ensemble file, and `discovery` finds its configurations. `finished` and
`settling` decide which need work, `ledger` keeps how each stands, and `retention` frees disk space.
"""
