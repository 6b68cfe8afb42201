"""The lists of flow runs; test_served.py recovers some on a real server."""

from mgsetup.flows import recovery


def test_a_list_that_another_process_has_just_recovered_stays_gone(tmp_path, monkeypatch):
    (tmp_path / "gone.v1").touch()
    monkeypatch.setattr(recovery, "_folder", lambda: tmp_path)
    monkeypatch.setattr(recovery, "is_held", lambda path: path.unlink())
    recovery.recover_dead_runs()
    assert not list(tmp_path.iterdir())
