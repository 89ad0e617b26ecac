"""Turns a model's raw output into content, reasoning and tool calls, as it arrives."""
