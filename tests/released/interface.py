"""What programs may rely on, gathered from outside so that it works on any release."""

import inspect
import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout, suppress
from pkgutil import resolve_name

from mgsetup.cli import main

PUBLIC = [
    "mgsetup:build",
    "mgsetup:load",
    "mgsetup.config_file:load_setup",
    "mgsetup.flows.setup:setup_flow.fn",
    *(f"mgsetup:Multigrid.{name}" for name in ("shape", "apply", "restrict", "prolong")),
    *(f"mgsetup:Multigrid.{name}" for name in ("cycle", "solve")),
]
JSON_COMMANDS = [
    "run twisted.toml --no-prefect",
    "plan twisted.toml",
    "verify twisted",
    "solve twisted --source point --target 2",
    "inspect twisted",
    "inspect twisted/null-0",
    "inspect gauge.h5",
    "inspect ensemble",
    "diff twisted ranks",
    "report ranks",
    "export ranks exported",
    "export ranks exported --format ddalphaamg",
    "convert gauge.h5 converted.ildg",
    "generate generated.h5 --dims 2x2x2x2 --sweeps 1",
    "scan ranks.toml --blocks 2x2x1x1 --vectors 2 --efforts 0",
    "bench --dims 4x4x4x4 --parts standard",
    "ensemble ensemble.toml --no-prefect",
    "clean ranks --drop coarse",
]


def printed(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        with suppress(SystemExit):
            assert main(words) == 0, err.getvalue()
        return out.getvalue()


def flags():
    """Each command's flags, and the choices that they take."""
    return {
        command: sorted(set(re.findall(r"(?<!\S)--?[a-z][-a-z]*|(?<=[{,])\w+(?=[,}])", text)))
        for command in re.findall(r"^    (\w+) ", printed("--help"), re.MULTILINE)
        for text in [printed(command, "--help").partition("options:")[2]]
    }


def signatures():
    return {
        name: [
            [each.name, each.kind.name, repr(each.default)]
            for each in inspect.signature(resolve_name(name)).parameters.values()
        ]
        for name in PUBLIC
    }


def key_paths(value, within=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{within}[]")}
    if isinstance(value, dict):
        inner = (key_paths(item, f"{within}.{key}") for key, item in value.items())
        return {f"{within}.{key}" for key in value}.union(*inner)
    return set()


def json_keys():
    """In a working directory that holds the released folders, which it changes."""
    return {
        command: sorted(key_paths(json.loads(printed(*command.split(), "--json"))))
        for command in JSON_COMMANDS
    }
