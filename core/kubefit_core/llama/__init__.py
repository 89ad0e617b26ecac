"""All ctypes and all knowledge of llama.cpp's ABI.

llama.cpp aborts on much bad input, so only child processes import these modules.
"""
