"""lyncs_io's LIME reader: one that this project did not write."""

from unittest import mock

import numpy as np
import numpy.lib.format

# Its .npy module imports private names that NumPy has since moved. Its LIME module needs none.
_MOVED = dict.fromkeys(["_check_version", "_read_array_header", "_write_array_header"])
with mock.patch.multiple(numpy.lib.format, create=True, **_MOVED):
    from lyncs_io import lime
import xmltodict  # noqa: E402


def records(path):
    return {record["lime_type"]: record for record in lime.read_records(str(path))}


def xml(record):
    assert record["data"].endswith(b"\0")
    return xmltodict.parse(record["data"][:-1])


def quda_vectors(path):
    """(T, Z, Y, X, vector, spin, colour), shaped by what the file's own records say."""
    found = records(path)
    dims = xml(found["scidac-private-file-xml"])["scidacFile"]["dims"].split()
    field = xml(found["scidac-private-record-xml"])["scidacRecord"]
    shape = [*dims[::-1], field["datacount"], field["spins"], field["colors"]]
    data = found["scidac-binary-data"]
    stored = np.fromfile(path, np.uint8, data["nbytes"], offset=data["offset"])
    return stored.view({"F": ">c8", "D": ">c16"}[field["precision"]]).reshape([*map(int, shape)])
