"""Many configurations with the same settings. Nothing here imports Prefect or starts a job.

`settings` reads the ensemble file, `discovery` finds its configurations, `ledger` keeps how each
stands, `triage` decides what a pass does with each, and `retention` frees disk space.
"""
