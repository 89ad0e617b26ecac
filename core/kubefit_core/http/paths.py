"""The paths of both APIs that put a model to work."""

INFERENCE_PATHS = frozenset(
    {"/v1/chat/completions", "/v1/completions", "/v1/embeddings"}
    | {"/api/chat", "/api/generate", "/api/embed", "/api/embeddings"}
)
