"""Decides who may call, and hides their keys from pods. Begin with `access`.

`grants` reads the Secret of keys, and `pseudonyms` makes what stands for a key outside the gateway.
"""
