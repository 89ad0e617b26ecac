"""The child process that holds the model. It knows tokens, and nothing of HTTP or chats."""
