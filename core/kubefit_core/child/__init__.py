"""The one way to run a child process and to talk to it.

kubefit has four children: the engine, the prompt process, the planner's dry runs and a download.
Each is a process of its own because its native code may abort, or because its memory should leave
with it. A child is a Python module whose standard input is a socket. Messages cross the socket in
both directions, and the child ends when its parent closes it.

    process         starts a child, keeps the end of its log, and says how it ended
    wire            the messages' framing, and how a KubefitError crosses
    channel         the blocking ends: a child's `channel_to_parent`, and a parent's `BlockingChild`
    async_child     the parent's end, for the server's event loop
"""
