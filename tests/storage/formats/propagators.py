"""A reader of USQCD propagator files that checks each record, and MILC's operator."""

import zlib

import numpy as np

from tests.reference import wilson
from tests.storage.formats import lyncs, writers

FIELD_RECORDS = ["private-record-xml", "record-xml", "binary-data", "checksum"]


def _field(path, dims, records):
    assert [each["lime_type"] for each in records] == [f"scidac-{name}" for name in FIELD_RECORDS]
    assert [(each["begin"], each["end"]) for each in records] == [(1, 0), (0, 0), (0, 0), (0, 1)]
    private, user, data, checksum = records
    about = lyncs.xml(private)["scidacRecord"]
    names = "datatype", "precision", "colors", "spins", "typesize", "datacount"
    assert [about[name] for name in names] == ["USQCD_D3_DiracFermion", "D", "3", "4", "192", "1"]
    stored = np.zeros((*dims[::-1], 4, 3), ">c16")
    held = np.full(dims[::-1], about["recordtype"] == "0")
    if about["recordtype"] == "2":
        lower, upper = (map(int, about[end].split()[::-1]) for end in ("hyperlower", "hyperupper"))
        held[tuple(slice(a, b + 1) for a, b in zip(lower, upper, strict=True))] = True
    values = np.fromfile(path, ">c16", data["nbytes"] // 16, offset=data["offset"])
    stored[held] = values.reshape(held.sum(), 4, 3)
    sites = zip(writers.sites_of(stored), held.ravel(), strict=True)
    sums = writers.rotated_sums(zlib.crc32(site.tobytes()) * is_held for site, is_held in sites)
    stated = lyncs.xml(checksum)["scidacChecksum"]
    assert [int(stated[name], 16) for name in ("suma", "sumb")] == sums
    return lyncs.xml(user), stored


def read_pairs(path):
    """The sources and the solutions, each (T, Z, Y, X, pair, spin, colour)."""
    private, about, *records = lyncs.lime.read_records(str(path))
    dims = [int(size) for size in lyncs.xml(private)["scidacFile"]["dims"].split()]
    assert lyncs.xml(about)["usqcdPropFile"]["type"] == "USQCD_DiracFermion_Source_Sink_Pairs"
    fields = [_field(path, dims, records[n : n + 4]) for n in range(0, len(records), 4)]
    for number, (user, _) in enumerate(fields):
        labels = user["usqcdPropInfo" if number % 2 else "usqcdSourceInfo"]
        assert (int(labels["color"]), int(labels["spin"])) == divmod(number // 2, 4)
    return (np.stack([values for _, values in fields[n::2]], axis=4) for n in (0, 1))


def milc_operator(links, psi, *, kappa, csw):
    """Its hops have 1 + γμ forwards, as those of our H† do."""
    term = wilson.site_term(links, kappa=kappa, csw_space=csw, csw_time=csw)
    hops = wilson.hop(wilson.hopping_links(links), psi, dagger=True)
    return wilson.apply_term(term, psi) - kappa * hops
