"""Seeded data sets with structure that a model can learn."""

from __future__ import annotations

from itertools import product

import numpy as np

from rhkh_ext.data.dataset import Dataset
from rhkh_ext.data.facts import Facts, Ids, offsets_of
from rhkh_ext.data.hashing import distinct
from rhkh_ext.data.limits import MAX_ENTITIES
from rhkh_ext.data.splitting import hold_out
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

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


_KINDS = 4  # of entity in a community
_MEMBERS = 8  # of each kind in a community
_ARITIES = (2, 3, 2, 4, 3, 2, 5, 3)
_MAX_HELD_OUT = 50_000


def synthetic(entities: int, facts: int, seed: int = 0, relations: int = 32) -> Dataset:
    """A graph of `facts` distinct facts with power-law degrees, for benchmarks.

    Entities form communities of 32. A fact stays inside one community, and each of its positions
    takes one of four kinds of entity; in every fourth relation the last position takes a hub that
    the community points to. Valid and test get 5% each, up to 50,000 facts.
    """
    if not (_KINDS * _MEMBERS <= entities <= MAX_ENTITIES and facts >= 3 and relations >= 1):
        raise UserError(
            f"synthetic needs {_KINDS * _MEMBERS} to {MAX_ENTITIES:,} entities, at least 3 facts "
            "and a relation"
        )
    random = np.random.default_rng(seed)
    arities = np.resize(_ARITIES, relations)
    communities = -(-entities // (_KINDS * _MEMBERS))
    kinds = random.integers(_KINDS, size=(relations, max(_ARITIES)))
    hubs = _power_law(random, entities, communities, exponent=0.95)
    ids = random.permutation(entities)  # so that an id says nothing of community or degree

    def draw(count: int) -> Facts:
        relation = _power_law(random, relations, count, exponent=0.5)
        community = _power_law(random, communities, count, exponent=0.5)
        offsets = offsets_of(arities[relation])
        drawn = Facts(relation, offsets, _power_law(random, _MEMBERS, offsets[-1], exponent=0.5))
        owners, members = drawn.owners, drawn.entities
        members += (
            community[owners] * _KINDS + kinds[relation[owners], drawn.positions]
        ) * _MEMBERS
        has_hub = relation % 4 == 1
        members[offsets[1:][has_hub] - 1] = hubs[community[has_hub]]
        return Facts(relation, offsets, ids[members % entities])

    graph = draw(0)
    for _ in range(20):
        wanted = (facts - len(graph)) * 3 // 2 + facts // 20 + 16
        blocks = [draw(min(1 << 16, wanted - done)) for done in range(0, wanted, 1 << 16)]
        graph = distinct(Facts.concatenate([graph, *blocks]))
        if len(graph) >= facts:
            break
    else:
        raise UserError(f"{entities:,} entities are too few for {facts:,} distinct facts")
    share = min(0.05, _MAX_HELD_OUT / facts)
    vocabulary = Vocabulary(
        _numbered("e", entities), _numbered("r", relations), arities.tolist(), [None] * relations
    )
    train, valid, test = hold_out(graph[:facts], [share, share], seed)
    return Dataset(vocabulary, train, valid, test)


def _power_law(random: np.random.Generator, size: int, count: int, exponent: float) -> Ids:
    """Numbers below `size`; the chance of `k` falls as `(k + 1) ** -exponent`."""
    power = 1 - exponent
    values = (1 + random.random(count) * ((size + 1) ** power - 1)) ** (1 / power)
    return np.minimum(values.astype(np.int64) - 1, size - 1)


def _numbered(prefix: str, count: int) -> list[str]:
    """Names whose sorted order is their numbers' order."""
    digits = len(str(count - 1))
    return [prefix + str(number).zfill(digits) for number in range(count)]
