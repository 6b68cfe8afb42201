"""Prefect flows, schedules and launchers."""
