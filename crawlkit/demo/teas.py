"""What the demo shop sells."""

from typing import NamedTuple


class Tea(NamedTuple):
    name: str
    kind: str
    origin: str
    price: float

    @property
    def path(self) -> str:
        return "/teas/" + self.name.lower().replace(" ", "-")


TEAS = (
    Tea("Assam", "black", "India", 4.5),
    Tea("Bancha", "green", "Japan", 3.8),
    Tea("Ceylon", "black", "Sri Lanka", 4.2),
    Tea("Da Hong Pao", "oolong", "China", 14.0),
    Tea("Darjeeling", "black", "India", 8.9),
    Tea("Dong Ding", "oolong", "Taiwan", 9.5),
    Tea("Genmaicha", "green", "Japan", 5.1),
    Tea("Gunpowder", "green", "China", 3.4),
    Tea("Gyokuro", "green", "Japan", 18.0),
    Tea("Keemun", "black", "China", 7.2),
    Tea("Longjing", "green", "China", 11.5),
    Tea("Nilgiri", "black", "India", 4.8),
    Tea("Sencha", "green", "Japan", 6.3),
    Tea("Silver Needle", "white", "China", 16.5),
    Tea("Tieguanyin", "oolong", "China", 8.4),
)
