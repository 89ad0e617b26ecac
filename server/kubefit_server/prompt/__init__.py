"""The child process that turns chats and texts into tokens.

A chat template is a program from the model file and the tokenizer is native code, so both run
here, under limits of time and memory, where a failure costs one request.
"""
