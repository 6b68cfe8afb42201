"""The stages of a set-up, and what runs them. Nothing here imports Prefect.

    gauge → [smear] → ghost → (null → transfer → coarse) for each level → verify

Needing no device: `graph` (stages and keys), `record` (what a folder holds), `sources` (checks
before any work), `status` (jobs and their progress), `failure`, `cleaning`.
Computing: `runner.run_setup` runs or resumes, `workspace.open_workspace` opens a finished folder,
and `worker` is the process that a launcher starts.
"""
