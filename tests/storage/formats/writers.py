"""Every gauge format written the slow, literal way: site by site, from its description."""

import gzip
import struct
import zlib
from functools import partial, reduce
from operator import xor

import h5py
import numpy as np

from tests.storage.formats.fields import plaquette


def rotated_sums(values):
    values = [int(value) for value in values]
    return [
        reduce(xor, ((v << r % m | v >> 32 - r % m) & 0xFFFFFFFF for r, v in enumerate(values)))
        for m in (29, 31)
    ]


def sites_of(array):
    return array.reshape(np.prod(array.shape[:4]), -1)


def scidac_sums(stored):
    return rotated_sums(zlib.crc32(site.tobytes()) for site in sites_of(stored))


def record(name, payload):
    payload = payload.encode() if isinstance(payload, str) else payload
    header = struct.pack(">IHHQ128s", 0x456789AB, 1, 0, len(payload), name.encode())
    return header + payload + bytes(-len(payload) % 8)


def checksum_record(stored):
    return record(
        "scidac-checksum", "<suma>{:x}</suma><sumb>{:x}</sumb>".format(*scidac_sums(stored))
    )


def ildg(path, links, bits=64, rows=3):
    t, z, y, x = links.shape[:4]
    stored = links[..., :rows, :].astype(f">c{bits // 4}")
    description = (
        f'<ildgFormat broken="><field>su3gauge</field><precision>{bits}</precision>'
        + f"<rows>{rows}</rows>" * (rows == 2)
        + f"<lx> {x} </lx><ly>{y}</ly><lz>{z}</lz><lt>{t}</lt></ildgFormat>\0"
    )
    path.write_bytes(
        record("xlf-info", f"plaquette = {plaquette(links):.6f}\n trajectory nr = 1")
        + record("unheard-of", b"\xff" * 5)
        + record("ildg-format", description)
        + record("ildg-binary-data", stored.tobytes())
        + checksum_record(stored)
    )


def scidac(path, links):
    t, z, y, x = links.shape[:4]
    stored = links.astype(">c8")
    path.write_bytes(
        record("scidac-private-file-xml", f"<dims>{x} {y} {z} {t} </dims><volfmt>0</volfmt>")
        + record("scidac-private-record-xml", "<precision>F</precision><colors>3</colors>")
        + record("scidac-binary-data", stored.tobytes())
        + checksum_record(stored)
    )


def ildg_with_prefixes(path, links):
    elements = {"field": "su3gauge", "precision": 64}
    elements |= zip(("lx", "ly", "lz", "lt"), links.shape[3::-1], strict=True)
    body = "".join(
        f'<n-1:{name} xmlns:n-1="urn:a">{v}</n-1:{name}>' for name, v in elements.items()
    )
    stored = links.astype(">c16")
    sums = "<q:suma>{:x}</q:suma><q:sumb>{:x}</q:sumb>".format(*scidac_sums(stored))
    path.write_bytes(
        record("ildg-format", f"<n-1:ildgFormat>{body}</n-1:ildgFormat>")
        + record("ildg-binary-data", stored.tobytes())
        + record("scidac-checksum", sums)
    )


def grid(path, links, as_ildg=False, precision="D", datatype="LorentzVector4_ColourMatrix3"):
    t, z, y, x = links.shape[:4]
    stored = links.astype(">c16" if precision == "D" else ">c8")
    sizes = "".join(f"\n    <elem>{size}</elem>" for size in (x, y, z, t))
    own = (
        f"<FieldMetaData>\n  <dimension>{sizes}\n  </dimension>\n"
        "  <boundary>\n    <elem>PERIODIC</elem>\n  </boundary>\n"
        f"  <plaquette>{plaquette(links) if as_ildg else 0:g}</plaquette>\n</FieldMetaData>\n"
    )
    described = (
        f"<datatype>GRID_{precision}_{datatype}</datatype><precision>{precision}</precision>"
    )
    standard = f"<field>su3gauge</field><lx>{x}</lx><ly>{y}</ly><lz>{z}</lz><lt>{t}</lt>"
    path.write_bytes(
        record("grid-format", own)
        + record("scidac-private-file-xml", f"<dims>{x} \n{y} \n{z} \n{t}</dims>") * as_ildg
        + record("scidac-private-record-xml", described)
        + record("ildg-format", standard) * as_ildg
        + record("ildg-binary-data", stored.tobytes())
        + record("FieldNormMetaData", "<norm2>1</norm2>")
        + checksum_record(stored)
    )


def nersc(path, links, floating_point="IEEE64BIG", dtype=">c16", rows=3, newline="\n"):
    payload = (links if rows == 3 else links[..., :2, :]).astype(dtype).tobytes()
    checksum = sum(np.frombuffer(payload, dtype[0] + "u4").tolist()) % 2**32
    lines = [
        "BEGIN_HEADER",
        "DATATYPE = 4D_SU3_GAUGE" + "_3x3" * (rows == 3),
        *(f"DIMENSION_{axis + 1} = {links.shape[3 - axis]}" for axis in range(4)),
        f"PLAQUETTE = {plaquette(links):.5f}",
        f"CHECKSUM = {checksum:x}",
        "CREATOR_HARDWARE = Source=é Target=linux",
        f"FLOATING_POINT = {floating_point}",
        "END_HEADER",
    ]
    path.write_bytes("".join(line + newline for line in lines).encode() + payload)


def milc(path, links, order="<"):
    payload = links.astype(order + "c8").tobytes()
    sums = rotated_sums(np.frombuffer(payload, order + "u4"))
    header = struct.pack(order + "5i64si2I", 20103, *links.shape[3::-1], b"today", 0, *sums)
    path.write_bytes(header + payload)


def milc_version_1(path, links, order="<"):
    header = struct.pack(order + "5i2f", 59354, *links.shape[3::-1], 6.0, 0.01)
    path.write_bytes(header + links.astype(order + "c8").tobytes())


def fermilab(path, links, order=">"):
    header = struct.pack(order + "9i", 0x71626434, 1700000000, 4, 72, *links.shape[3::-1], 0)
    path.write_bytes(header + links.astype(order + "c8").tobytes())


def hirep(path, links):
    size_t, size_z, size_y, size_x = links.shape[:4]
    sizes = size_t, size_x, size_y, size_z
    pieces = [struct.pack(">5id", links.shape[-1], *sizes, plaquette(links))]
    for t, x, y, z in np.ndindex(sizes):
        pieces += [links[t, z, y, x, mu].astype(">c16").tobytes() for mu in (3, 0, 1, 2)]
    path.write_bytes(b"".join(pieces))


def gzipped(path, links, writer):
    writer(path, links)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))


def ddalphaamg(path, links):
    header = struct.pack("<4id", *links.shape[:4], 3 * plaquette(links))
    path.write_bytes(header + links[:, :, :, :, [3, 2, 1, 0]].astype("<c16").tobytes())


def openqcd(path, links):
    size_t, size_z, size_y, size_x = links.shape[:4]
    pieces = [struct.pack("<4id", size_t, size_x, size_y, size_z, 3 * plaquette(links))]
    for t, x, y, z in np.ndindex(size_t, size_x, size_y, size_z):
        for mu in (3, 0, 1, 2) * ((t + x + y + z) % 2):
            behind = [t, z, y, x]
            behind[3 - mu] -= 1
            pieces += [links[t, z, y, x, mu].tobytes(), links[(*behind, mu)].tobytes()]
    path.write_bytes(b"".join(pieces))


def native(path, links, dtype="c16", **options):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("gauge", data=links.astype(dtype), **options)
        dataset.attrs["plaquette"] = plaquette(links)


def native_with_padded_numbers(path, links):
    """h5py shows these as plain complex128."""
    fields = {"names": ["r", "i"], "formats": ["f8", "f8"], "offsets": [0, 16], "itemsize": 24}
    stored = np.zeros(links.shape, np.dtype(fields))
    stored["r"], stored["i"] = links.real, links.imag
    with h5py.File(path, "w") as file:
        file["gauge"] = stored


def pyquda(path, links, dtype="<c8"):
    with h5py.File(path, "w") as file:
        for mu, direction in enumerate("XYZT"):
            stored = links[..., mu, :, :].astype(dtype)
            dataset = file.create_dataset(f"LatticeColorMatrix/{direction}", data=stored)
            sums = rotated_sums(np.bitwise_xor.reduce(sites_of(stored).view("<u4"), axis=1))
            dataset.attrs["sum29"], dataset.attrs["sum31"] = (f"{value:08x}" for value in sums)


def matrix_dataset(file, name, matrices, dtype):
    element = np.dtype((dtype, (3, 3)))
    file.create_dataset(name, matrices.shape[:-2], element)[...] = matrices.astype(dtype)


def qdpxx(path, links):
    with h5py.File(path, "w") as file:
        file["notes/beta"] = 6.0
        matrix_dataset(file, "configs/my field", links, "<c16")


def qlua(path, links, time_first=False):
    ordered = links if time_first else links.transpose(3, 2, 1, 0, 4, 5, 6)
    with h5py.File(path, "w") as file:
        for mu in range(4):
            matrix_dataset(file, f"u/{mu}", ordered[..., mu, :, :], ">c16")


SINGLE, DOUBLE = 3e-7, 1e-14

# A variant's name starts with its format. Each has a writer and the accuracy that it stores.
VARIANTS = {
    "ildg": (ildg, DOUBLE),
    "ildg-single": (partial(ildg, bits=32), SINGLE),
    "ildg-two-rows": (partial(ildg, rows=2), DOUBLE),
    "ildg-prefixes": (ildg_with_prefixes, DOUBLE),
    "ildg-grid": (partial(grid, as_ildg=True), DOUBLE),
    "ildg-grid-single": (partial(grid, as_ildg=True, precision="F"), SINGLE),
    "scidac": (scidac, SINGLE),
    "scidac-grid": (grid, DOUBLE),
    "nersc": (nersc, DOUBLE),
    "nersc-two-rows": (partial(nersc, floating_point="IEEE32BIG", dtype=">c8", rows=2), SINGLE),
    "nersc-little": (partial(nersc, floating_point="ieee64little", dtype="<c16"), DOUBLE),
    "nersc-bare-big": (partial(nersc, floating_point="IEEE32", dtype=">c8"), SINGLE),
    "nersc-bare-little": (partial(nersc, floating_point="IEEE32", dtype="<c8"), SINGLE),
    "nersc-crlf": (partial(nersc, newline="\r\n"), DOUBLE),
    "milc": (milc, SINGLE),
    "milc-big": (partial(milc, order=">"), SINGLE),
    "milc-version-1": (milc_version_1, SINGLE),
    "milc-version-1-big": (partial(milc_version_1, order=">"), SINGLE),
    "fermilab": (fermilab, SINGLE),
    "fermilab-little": (partial(fermilab, order="<"), SINGLE),
    "hirep": (hirep, DOUBLE),
    "ddalphaamg": (ddalphaamg, DOUBLE),
    "openqcd": (openqcd, DOUBLE),
    "hdf5": (native, DOUBLE),
    "hdf5-single": (partial(native, dtype=">c8"), SINGLE),
    "hdf5-big-endian": (partial(native, dtype=">c16"), DOUBLE),
    "hdf5-padded": (native_with_padded_numbers, DOUBLE),
    "hdf5-compressed": (partial(native, compression="gzip"), DOUBLE),
    "pyquda": (pyquda, SINGLE),
    "pyquda-double": (partial(pyquda, dtype="<c16"), DOUBLE),
    "qdpxx": (qdpxx, DOUBLE),
    "qlua": (qlua, DOUBLE),
    "qlua-time-first": (partial(qlua, time_first=True), DOUBLE),
}
FORMATS = [name for name in VARIANTS if "-" not in name]
VARIANTS |= {
    f"{name}-gzipped": (partial(gzipped, writer=VARIANTS[name][0]), VARIANTS[name][1])
    for name in [*FORMATS, "hdf5-compressed", "qlua-time-first"]
}
