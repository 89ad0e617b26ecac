"""Turns a model's raw output into content, reasoning and tool calls, as it arrives.

This runs in the front, once for each token. `choice` takes the engine's tokens and applies stop
strings; begin there. `reader` sorts the text by the markers that `formats` lists for each family
of models, and `calls` parses the text of a tool call.
"""
