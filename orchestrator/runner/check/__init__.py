"""`orchestrate check`: one node's verdict in a second or two, with no Ray and no containers.

Four processes share the work, so that none that decides anything ever calls a driver:

- `limit` is the command itself. It only waits, and so can always end in time.
- `start` and `node_check` run under it, and judge.
- `reader` lists the devices and reads their health.
- `role.check` moves the bytes.

Time goes mostly on imports, so each module is imported only by the process that needs it.
"""
