"""Many configurations with the same settings. Nothing here imports Prefect.

`settings` reads the ensemble file, and `discovery` finds its configurations. In one of `passes`,
`survey` decides which need work and `ledger` keeps how each stands. A `runner` takes one after
another: for each of the `local` workers, or in each `batch_job`, which share a `board`.
"""
