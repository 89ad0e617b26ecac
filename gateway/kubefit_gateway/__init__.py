"""One address for every model.

A request passes through `app` (its key and path), `body` (its model and conversation), `relay`
(which asks `routing` for a replica, or `holding` to wait for one) and `streaming`. What exists is
in the `directory`, which `watching` keeps up to date. A key never leaves the gateway: see
`credentials` for what a replica gets in its place.
"""
