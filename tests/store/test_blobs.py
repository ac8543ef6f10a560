import random
from contextlib import closing

import pytest
from blake3 import blake3

from stella.config.locations import StoreLocation
from stella.fs.blob import MemoryBlob
from stella.store import Store, chunks
from stella.store.blobs import open_blob, save_blob, why_unusable

MIB = 1 << 20
LARGE = random.Random(0).randbytes(9 * MIB)


@pytest.fixture
def store(root):
    with closing(Store(StoreLocation(root))) as opened:
        yield opened


def save(store, data):
    return save_blob(store, MemoryBlob(data))


@pytest.mark.parametrize("size", [0, 1, chunks.MAX_CHUNK_BYTES + 1, 4 * MIB, len(LARGE)])
def test_a_blob_is_named_by_its_blake3_and_any_range_reads_back(store, size):
    data, chance = LARGE[:size], random.Random(size)

    blob = open_blob(store, digest := save(store, data))

    assert (digest, blob.size, blob.read()) == (blake3(data).hexdigest(), size, data)
    for _ in range(50):
        start = chance.randint(0, size)
        end = start + chance.choice([0, 1, 5000, 700_000])
        assert blob.read(start, end) == data[start:end]


@pytest.mark.parametrize(
    "edited",
    [LARGE + b"appended", b"new" + LARGE, LARGE[: 5 * MIB] + LARGE[5 * MIB + 9 :], LARGE * 2],
    ids=["append", "insert", "delete", "repeat"],
)
def test_an_edit_saves_only_the_chunks_around_it(store, edited):
    old = open_blob(store, save(store, LARGE))

    new = open_blob(store, save(store, edited))

    assert chunks.bytes_on_disk(store) - len(LARGE) < MIB
    assert sum(old.shared_ends(new)) > len(LARGE) - MIB
    assert new.read() == edited


def flip_a_byte(file):
    file.seek(5 * MIB)
    file.write(bytes([LARGE[5 * MIB] ^ 1]))


def cut_short(file):
    file.truncate(5 * MIB)


@pytest.mark.parametrize("harm", [flip_a_byte, cut_short])
def test_a_bad_chunk_costs_only_its_contents_and_saving_one_again_mends_all(store, harm):
    small, whole, longer = (save(store, x) for x in (b"small", LARGE, b"more" + LARGE))
    [pack] = store.pack_folder.iterdir()
    with pack.open("r+b") as file:
        harm(file)

    assert [why_unusable(store, x) for x in (small, whole, longer)] == [None, "damaged", "damaged"]
    save(store, b"more" + LARGE)
    assert open_blob(store, whole).read() == LARGE


def test_a_list_of_the_wrong_chunks_is_found_out(store):
    digest = save(store, LARGE)
    store.query("UPDATE blobs SET chunks = '[[2, 5]]'")

    assert why_unusable(store, digest) == "damaged"
