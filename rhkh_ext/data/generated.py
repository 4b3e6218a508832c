"""Seeded data sets with structure that a model can learn."""

from __future__ import annotations

from itertools import product

import numpy as np

_FIRST_NAMES = (
    "ada alan barbara carl dorothy emmy felix grace hedy ivan jane kurt lise maria niels olga "
    "paul rosa sofia tim"
)
_LAST_NAMES = (
    "abara berg chen diaz evans fischer gupta haddad ito jones kim lopez moreau novak okoye"
)
_CITIES = "austin bergen cairo delhi geneva kyoto lagos lima oslo porto quito sydney"
_FIELDS = {
    "maths": ("algebra", "geometry", "statistics", "actuary"),
    "physics": ("optics", "mechanics", "acoustics", "physicist"),
    "biology": ("genetics", "ecology", "anatomy", "biologist"),
    "computing": ("compilers", "databases", "networks", "programmer"),
    "music": ("harmony", "piano", "conducting", "composer"),
    "law": ("contracts", "patents", "mediation", "lawyer"),
}
DEMO_COLUMNS = {
    "knows": ["person", "friend"],
    "lives_in": ["person", "city"],
    "skilled_in": ["person", "skill"],
    "studied": ["person", "subject", "university"],
    "taught": ["teacher", "student", "skill", "university"],
    "works_as": ["person", "job", "employer", "city"],
}


def demo_rows() -> list[list[str]]:
    """Facts about made-up people, each of whom has a city and a field that explain the rest."""
    # The legacy generator's stream is frozen, so the demo is the same under every NumPy.
    random = np.random.RandomState(0)
    people = [f"{a}_{b}" for a, b in product(_FIRST_NAMES.split(), _LAST_NAMES.split())]
    circles = list(product(_CITIES.split(), _FIELDS))
    shuffled = random.permutation(people).tolist()
    rows = []
    for index, (city, subject) in enumerate(circles):
        *skills, job = _FIELDS[subject]
        university = f"university_of_{city}"
        circle = shuffled[index :: len(circles)]
        for person in circle:
            rows += [
                ["lives_in", person, city],
                ["studied", person, subject, university],
                ["works_as", person, job, f"{city}_{subject}_guild", city],
            ]
            rows += [["skilled_in", person, skill] for skill in skills if random.rand() < 0.8]
            for other in (other for other in circle if other != person):
                if random.rand() < 0.9:
                    rows.append(["knows", person, other])
                if random.rand() < 0.8:
                    rows.append(["taught", person, other, skills[random.randint(3)], university])
    return rows
