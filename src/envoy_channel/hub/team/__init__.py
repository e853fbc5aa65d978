"""A hub that several people share.

`members` knows whose each credential is, and `guard` applies that to every request. Sessions never
reach the broker themselves: they come through `gate`, which passes on only what `gate_filter`
allows. `serve` runs it all, and `admin` takes the orders of the `team` commands.
"""
