import json

from mgsetup.cli import main


def succeeds(capsys, *arguments):
    """The command's JSON result."""
    status = main([*map(str, arguments), "--json"])
    printed = capsys.readouterr()
    assert status == 0, printed.err
    return json.loads(printed.out)


def fails(capsys, *arguments, status=2):
    """The command's one line of error."""
    assert main([*map(str, arguments)]) == status
    [message] = capsys.readouterr().err.splitlines()
    return message
