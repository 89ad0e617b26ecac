"""A request between its protocol and the engine: its checks, its memory and its answer."""
