"""Numbers in messages."""


def counted(count: int, noun: str) -> str:
    """`counted(1, "tile")` is "1 tile", and `counted(2048, "tile")` is "2,048 tiles"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
