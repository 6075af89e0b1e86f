"""Task-independent utilities: files, the cache, progress, threads."""
