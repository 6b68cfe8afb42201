"""Where a session runs: in a worker, under mpiexec or under Slurm. Nothing here uses Prefect."""
