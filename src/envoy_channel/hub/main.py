"""The local hub's two programs: `keep`, which `local_hub` starts, and its child `listen`."""

import os


def main(argv: list[str]) -> int:
    if argv[:1] == ["listen"]:
        from envoy_channel.hub.local import listener

        return listener.main(os.environ, *argv[1:])
    from envoy_channel.hub.local import keeper

    return keeper.main(os.environ)
