"""The page, where a person follows sessions and their mail, and answers asks.

`static/` draws it. `routes` serves it, and the other modules shape what it is sent; their
records are in `records`. Texts pass through `printable`, since a right-to-left override misleads
in a page as it does in a terminal.
"""
