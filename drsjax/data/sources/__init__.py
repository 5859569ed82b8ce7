"""Where a dataset comes from: the catalog, downloads, the cache and TFDS."""
