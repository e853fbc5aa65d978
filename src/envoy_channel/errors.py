"""The root of every failure that is reported rather than crashed on."""


class EnvoyError(Exception):
    """Its text is for a person or a model: it names the cause and holds no secret."""
