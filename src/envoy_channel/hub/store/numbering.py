"""What a sequence number is worth once another node of a cluster leads the stream.

A leader that is cut off goes on taking writes for some seconds, and confirms none. When nats-server
2.9 rejoins the cluster it keeps them, in place of as many that the others confirmed meanwhile. It
then takes their second tries for repeats, and so gives all later messages lower numbers.

`padding.py` deals with the first. For the second, a sequence that is stored names its numbering,
which is the stream's id and its leader. Under another leader it is trusted only roughly.
"""

DRIFT = 1000
"""How many unconfirmed writes a node is taken to keep at most, and so how far numbers can differ.

Past that, direct mail is put back from its spare copies.
"""


def name(stream_id: str, leader: str) -> str:
    return f"{stream_id}/{leader}" if leader else stream_id


def carry_over(seq: int, old: str, new: str) -> int:
    """Given that all up to `seq` was read in the numbering `old`, how far that holds in `new`."""
    if old == new:
        return seq
    same_stream = old.partition("/")[0] == new.partition("/")[0]
    return max(seq - DRIFT, 0) if same_stream else 0
