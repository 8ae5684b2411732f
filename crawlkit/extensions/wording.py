"""What the texts that are written for a person at a terminal have in common."""

WIDTH = 80


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
