"""Traffic through real processes while things break, and checkers of what came out.

| Run | Host | The truth |
|---|---|---|
| `channel_run` | A client that trusts the channel, so no brakes and no evidence | Its stdout |
| `scripted_run` | `scripted_host`, on default settings | The model's request log |
| `claude_run` | The real Claude Code, on default settings | The model's request log |

All drive the product from outside: processes, its manifests and HTTP.
"""
