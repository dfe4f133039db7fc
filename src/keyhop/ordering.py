"""The order of numbered names, which is the same for footage and for its labels."""

from natsort import natsort_keygen, ns

_natural_key = natsort_keygen(alg=ns.PATH | ns.IGNORECASE)


def natural_order(name: object) -> tuple[object, str]:
    """A sort key that puts frame9 before frame10. Names that rank alike, as 1 and 01 do, go by their text."""
    return _natural_key(str(name)), str(name)
