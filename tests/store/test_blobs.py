from contextlib import closing

import pytest

from stella import digest
from stella.store import Store
from stella.store.blobs import load_blob, save_blob, save_copy


@pytest.mark.parametrize("size", [10, 1 << 20], ids=["row", "file"])
def test_a_blob_that_does_not_match_its_digest_is_not_returned(root, size):
    data = b"x" * size
    with closing(Store(root)) as store:
        save_blob(store, digest(data), data)
        save_blob(store, digest(b"other"), data)

        assert load_blob(store, digest(data)) == data
        assert load_blob(store, digest(b"other")) is None


def test_a_file_is_saved_where_python_cannot_ask_the_kernel_to_copy_it(root, monkeypatch):
    monkeypatch.delattr("os.copy_file_range", raising=False)
    data = b"0123456789" * 300_000
    (root / "f").write_bytes(data)

    with closing(Store(root)) as store, (root / "f").open("rb") as file:
        assert load_blob(store, save_copy(store, file.fileno())) == data
