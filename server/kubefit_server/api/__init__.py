"""HTTP: the OpenAI and Ollama protocols, as two translations onto `Completion` and `Answer`."""
