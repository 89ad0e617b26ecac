"""Takes a request to a replica and brings the answer back. Begin with `relay`.

It asks `routing` which replica, `holding` to wait while there is none, `credentials` what to send
in place of the key, and `streaming` to pass the answer on.
"""
