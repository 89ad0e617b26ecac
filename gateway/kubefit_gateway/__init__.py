"""The gateway gives every model of a cluster one address.

A request comes in through `api`, where `auth` checks its key. All the way it is one
`request.GatewayRequest`, which takes its memory from the `memory_budget`. Its model is looked up in
what `discovery` has seen of the cluster, and `proxy` sends it to one of that model's replicas, or
holds it until there is one. `run` puts these together.

The gateway never translates a request. It asks core's `http.protocols` for the little that it must
know, so a new inference endpoint or protocol needs no change here.
"""
