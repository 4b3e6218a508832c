"""Writes two made-up tables of bird strikes for docs/tables.md: strikes.csv and next_week.csv."""

import csv
import random
from pathlib import Path

AIRPORTS = {  # each one's state, its operators and its birds
    "LaGuardia": ("New York", ["Delta", "JetBlue"], ["Herring gull", "Canada goose", "Starling"]),
    "Buffalo": ("New York", ["JetBlue", "Southwest"], ["Herring gull", "Snow bunting"]),
    "O'Hare": ("Illinois", ["United", "American"], ["Canada goose", "Starling", "Kestrel"]),
    "Dallas Love": ("Texas", ["Southwest"], ["Mourning dove", "Turkey vulture", "Killdeer"]),
    "Houston": ("Texas", ["United", "Southwest"], ["Mourning dove", "Cattle egret"]),
    "Barksdale": ("Louisiana", ["Military"], ["Turkey vulture", "Cattle egret", "Killdeer"]),
    "Sacramento": ("California", ["Southwest", "Delta"], ["Barn owl", "Kestrel", "Killdeer"]),
    "Orlando": ("Florida", ["Delta", "JetBlue"], ["Turkey vulture", "Cattle egret"]),
}
FLEETS = {
    "American": ["B-737", "A-321"],
    "Delta": ["A-321", "B-757", "B-717"],
    "JetBlue": ["A-320", "A-321"],
    "Military": ["B-52", "KC-135"],
    "Southwest": ["B-737"],
    "United": ["B-737", "B-757", "A-320"],
}
SIZES = dict.fromkeys(["Canada goose", "Turkey vulture"], "Large")
SIZES |= dict.fromkeys(["Herring gull", "Cattle egret", "Barn owl"], "Medium")
HEADER = ["report", "airport", "state", "operator", "aircraft", "species", "size", "phase", "time"]


def strike(number: int, draw: random.Random) -> list[str]:
    airport = draw.choice(list(AIRPORTS))
    state, operators, birds = AIRPORTS[airport]
    operator, bird = draw.choice(operators), draw.choice(birds)
    cells = [
        airport,
        state,
        operator,
        draw.choice(FLEETS[operator]),
        bird,
        SIZES.get(bird, "Small"),
    ]
    cells += draw.choices(["Approach", "Climb", "Take-off", "Landing", "Taxi"], [9, 4, 3, 3, 1])
    cells += draw.choices(["Day", "Night", "Dusk", "Dawn"], [6 * (bird != "Barn owl"), 3, 1, 1])
    if number % 300 == 0:
        cells[1] = "Illinois" if state == "Texas" else "Texas"  # a mistake for `score` to find
    return [f"R{number}", *(cell if draw.random() > 0.04 else "" for cell in cells)]


if __name__ == "__main__":
    draw = random.Random(0)
    for name, numbers in ("strikes.csv", range(1, 1501)), ("next_week.csv", range(1501, 1561)):
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([HEADER, *(strike(number, draw) for number in numbers)])
