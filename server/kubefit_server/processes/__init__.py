"""The front's side of its two child processes: the engine and the prompt process."""
