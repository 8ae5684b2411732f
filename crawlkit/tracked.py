"""The mark that lets `utils.trackref` find live objects."""


class Tracked:
    """An object that shows in reports of live objects.

    Nothing is registered: a report asks the garbage collector. A subclass only has to note
    `time.monotonic()` in `_born`.
    """

    _born: float
