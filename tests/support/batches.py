"""See how a checkpoint is read, whatever the page cache holds and whether or not the file system has direct reads."""

from accelrt.safetensors import _page_cache, _reader


def watch_batches(monkeypatch, is_cold):
    """Two lists that grow: whether each batch asked to be direct, and each place where the cache was looked at."""
    submit, directs, looks = _reader.submit_rows, [], []

    def submit_cached(file, reads, direct):
        directs.append(direct)
        return submit(file, reads, False)

    monkeypatch.setattr(_reader, "submit_rows", submit_cached)
    monkeypatch.setattr(_page_cache, "is_uncached", lambda _, offset: looks.append(offset) or is_cold)
    return directs, looks
