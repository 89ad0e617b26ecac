"""Speed on a GPU beside llama-server, on full-size models. `make gpu-check` runs it."""
