from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mgsetup.kernels.records import complex_type
from tests.kernels.harness import assert_close, field_from, supported, table, values_of
from tests.reference.gauge import gaussian
from tests.reference.noise import noise


def test_raw_arrays(backend):
    values = np.arange(30.0).reshape(5, 6)
    array = backend.to_device(values[:, ::2])
    assert array.flags.c_contiguous
    assert backend.to_device(array) is array
    for rows in ([14, 10, 14], []):
        gathered = backend.to_host(backend.gather(array, table(backend, rows), 10))
        np.testing.assert_array_equal(gathered, values[[row - 10 for row in rows], ::2])
    for blank in (backend.empty((3, 2), np.complex64), backend.staging((3, 2), np.complex64)):
        assert (blank.shape, blank.dtype) == ((3, 2), np.complex64)


def test_the_device_describes_itself(backend):
    held = backend.field(range(1000), 12, 4, "double")
    backend.zero(held)
    backend.synchronize()
    assert backend.name in ("cpu", "cuda")
    assert backend.description
    assert backend.peak_bytes() >= held.data.nbytes
    assert backend.free_bytes() > 0


@pytest.mark.parametrize(
    ("precision", "components", "vectors"),
    [("double", 12, 1), ("single", 14, 7), ("half", 12, 7), ("half", 3, 5)],
)
def test_load_and_unload_skip_the_sites_a_field_lacks(backend, precision, components, vectors):
    precision = supported(backend, precision)
    field = field_from(backend, gaussian((4, vectors, components), 0), precision, start=5)
    backend.zero(field)
    values = gaussian((4, vectors, components), 1)
    backend.load(field, backend.to_device(values), table(backend, [8, 4, 5, 9]))
    read = backend.to_host(backend.unload(field, table(backend, [5, 9, 6, 8, 4])))
    assert read.dtype == complex_type(precision)
    assert_close(read, np.array([values[2], *0 * values[:2], values[0], 0 * values[0]]), precision)


def test_a_field_without_sites(backend):
    field = field_from(backend, np.zeros((0, 7, 14)), start=3)
    backend.zero(field)
    backend.noise(field, backend.to_device(np.arange(3)), 1, 0, 0.0)
    backend.copy(field, backend.field(field.sites, 14, 7, "single"))
    backend.combine(field, np.ones((1, 7), complex), [field])
    assert values_of(backend, field).shape == (0, 7, 14)
    np.testing.assert_array_equal(backend.dots([field], [field]), np.zeros((1, 1, 7)))
    np.testing.assert_array_equal(backend.gram(field), np.zeros((7, 7)))


def test_another_thread_unloads_beside_the_kernels(backend):
    values = gaussian((64, 7, 14), 0)
    stored, busy = field_from(backend, values), field_from(backend, values)

    def write_behind():
        with backend.side_stream():
            return [values_of(backend, stored) for _ in range(4)]

    backend.synchronize()
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_behind)
        for _ in range(4):
            backend.combine(busy, np.full((1, 7), 1j), [busy])
    for read in (*writer.result(), values_of(backend, busy)):
        assert_close(read, values)


@pytest.mark.parametrize(
    ("target", "origin"),
    [
        (("double", 1, 0), ("single", 7, 5)),
        (("single", 7, 3), ("double", 1, 0)),
        (("half", 24, 21), ("single", 7, 2)),
        (("single", 20, 1), ("half", 7, 3)),
    ],
    ids=str,
)
@pytest.mark.parametrize("components", [12, 3])
def test_copy_between_precisions_and_batches(backend, target, origin, components):
    (out_precision, out_vectors, out_start), (precision, vectors, start) = target, origin
    expected, values = (gaussian((5, n, components), n) for n in (out_vectors, vectors))
    out = field_from(backend, expected, supported(backend, out_precision), start=2)
    source = field_from(backend, values, supported(backend, precision), start=2)
    backend.copy(out, source, out_start=out_start, source_start=start)
    count = min(out_vectors - out_start, vectors - start)
    expected[:, out_start : out_start + count] = values[:, start : start + count]
    is_half = "half" in (out.precision, source.precision)
    assert_close(values_of(backend, out), expected, "half" if is_half else "single")


@pytest.mark.parametrize(
    ("precision", "components", "vectors", "offset"),
    [("double", 12, 1, 0.0), ("single", 14, 7, -0.5), ("half", 12, 24, 0.0), ("half", 3, 5, 0.0)],
)
def test_noise(backend, precision, components, vectors, offset):
    sites, key = np.array([9, 8, 0, 2**40 + 3, 77]), 2**64 - 12345
    field = backend.field(range(2, 5), components, vectors, supported(backend, precision))
    backend.noise(field, backend.to_device(sites), key, 3, offset)
    expected = noise(sites[2:], range(3, 3 + vectors), components, key, offset)
    assert_close(values_of(backend, field), expected, "half" if precision == "half" else "double")


@pytest.mark.parametrize(
    ("out_precision", "precision", "components", "vectors", "count"),
    [
        ("double", "double", 12, 1, 3),
        ("double", "single", 12, 4, 17),
        ("single", "double", 12, 1, 1),
        ("single", "single", 14, 7, 2),
        ("single", "half", 12, 20, 2),
        ("half", "half", 12, 24, 3),
        ("half", "half", 3, 5, 2),
        ("half", "single", 3, 1, 1),
        ("single", "half", 3, 12, 2),
    ],
)
def test_combine(backend, out_precision, precision, components, vectors, count):
    values, weights = gaussian((count, 9, vectors, components), 0), gaussian((count, vectors), 1)
    fields = [field_from(backend, v, supported(backend, precision), start=3) for v in values]
    stored = np.array([values_of(backend, field) for field in fields])
    out = fields[-1]
    if out_precision != precision:
        out = backend.field(out.sites, components, vectors, out_precision)
    backend.combine(out, weights, fields)
    accuracy = "single" if (out_precision, precision) == ("double", "single") else out.precision
    assert_close(values_of(backend, out), np.einsum("kv,kxvc->xvc", weights, stored), accuracy)


@pytest.mark.parametrize(("first", "last"), [("double", "single"), ("single", "half")])
def test_combine_adds_a_narrower_field(backend, first, last):
    values, weights = gaussian((2, 9, 3, 12), 0), gaussian((2, 3), 1)
    fields = [
        field_from(backend, each, supported(backend, precision))
        for each, precision in zip(values, (first, last), strict=True)
    ]
    expected = np.einsum("kv,kxvc->xvc", weights, [values_of(backend, field) for field in fields])
    backend.combine(fields[0], weights, fields)
    assert_close(values_of(backend, fields[0]), expected, first)


@pytest.mark.parametrize(
    ("precision", "sites", "components", "vectors", "lefts", "rights"),
    [
        ("double", 1501, 12, 1, 17, 1),
        ("double", 3, 12, 4, 1, 1),
        ("single", 75, 14, 7, 2, 3),
        ("single", 40, 48, 20, 1, 2),
        ("half", 130, 12, 24, 1, 1),
        ("half", 131, 3, 5, 2, 1),
    ],
)
def test_dots(backend, precision, sites, components, vectors, lefts, rights):
    values = gaussian((lefts + rights, sites, vectors, components), 0)
    fields = [field_from(backend, v, supported(backend, precision), start=3) for v in values]
    stored = np.array([values_of(backend, field) for field in fields], complex)
    dots = backend.dots(fields[:lefts], fields[lefts:])
    assert dots.dtype == np.complex128
    expected = np.einsum("lxvc,rxvc->lrv", stored[:lefts].conj(), stored[lefts:])
    assert_close(dots, expected, "double" if precision == "double" else "single")


def test_dots_of_single_fields_accumulate_in_double(backend):
    values = np.ones((75, 7, 14))
    values[0, :, 0] = 2**16
    field = field_from(backend, values)
    assert_close(backend.dots([field], [field])[0, 0], (values**2).sum(axis=(0, 2)), "double")
