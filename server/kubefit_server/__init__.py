"""The model server: an HTTP front, and the child processes that do its native work."""
