"""Users' models, data and truth tables, read into a `Network` or plain arrays."""
