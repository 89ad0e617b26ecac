"""The gateway's front door. Begin with `app`, which every request passes through.

`endpoints` says what each path does, and `listing` has the answers that need no replica.
"""
