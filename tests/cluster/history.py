"""Random calls, each made on a single node and on a cluster, whose replies must be equal."""

import random
from collections import Counter

import grpc

# Short codes tie often, and the tie rule is what a merge gets wrong.
BITS = {"narrow": 6, "wide": 72}
ALIAS = "current"
FILTERS = [
    'shop = "a"',
    "price < 20",
    'shop != "b" AND price >= 50',
    'tags:"old" OR new = true',
    "NOT price:*",
    "unheard_of = 1",
]


def outcome(node, method, fields):
    try:
        return node.call(method, **fields)
    except grpc.RpcError as error:
        return error.code(), error.details()


class History:
    def __init__(self, single, nodes, seed):
        self.single, self.nodes, self.chance = single, nodes, random.Random(seed)
        self.sequence, self.aliased = 0, "narrow"
        self.seen = Counter()

    def begin(self):
        for name, bits in BITS.items():
            self.both("CreateCollection", name=name, bits=bits)
        self.both("SetAlias", alias=ALIAS, collection=self.aliased)
        for _ in range(6):
            self.insert()
        return self

    def both(self, method, **fields):
        """The reply, or None if both refused alike."""
        expected = outcome(self.single, method, fields)
        assert outcome(self.chance.choice(self.nodes), method, fields) == expected, (method, fields)
        if isinstance(expected, tuple):
            self.seen["refusals"] += 1
            return None
        self.sequence = max(self.sequence, getattr(expected, "sequence", 0))
        for field, _ in expected.ListFields():
            self.seen[f"{method}.{field.name}"] += 1
        return expected

    def pages(self, method, **fields):
        for _ in range(4):
            reply = self.both(method, **fields)
            if not (reply and reply.next_page_token):
                return
            fields["page_token"] = reply.next_page_token

    def run(self, steps):
        writes = [self.insert] * 4 + [self.set_attributes, self.delete] * 2 + [self.rearrange]
        for _ in range(steps):
            self.chance.choice(writes)()
            self.read()

    def target(self):
        name = self.chance.choice([*BITS, ALIAS])
        return name, BITS[self.aliased if name == ALIAS else name]

    def ids(self, most):
        numbers = (self.chance.randrange(300) for _ in range(self.chance.randint(1, most)))
        return [f"{'aZé猫'[number % 4]}/{number}" for number in numbers]

    def code(self, bits):
        return (self.chance.getrandbits(bits) << -bits % 8).to_bytes((bits + 7) // 8)

    def attributes(self):
        every = {
            "shop": self.chance.choice("abc"),
            "price": self.chance.randrange(100),
            "tags": self.chance.sample(["old", "red", "big"], 2),
            "new": self.chance.random() < 0.2,
        }
        return {name: value for name, value in every.items() if self.chance.random() < 0.8}

    def insert(self):
        name, bits = self.target()
        items = [
            {"id": id, "code": self.code(bits), "attributes": self.attributes()}
            for id in self.ids(80)
        ]
        if self.chance.random() < 0.3:
            self.chance.choice(items)["code"] += b"too long"
        self.both("Insert", collection=name, items=items)

    def set_attributes(self):
        items = [{"id": id, "attributes": self.attributes()} for id in self.ids(20)]
        self.both("SetAttributes", collection=self.target()[0], items=items)

    def delete(self):
        which = self.chance.choice([{"ids": self.ids(30)}, {"filter": self.chance.choice(FILTERS)}])
        self.both("Delete", collection=self.target()[0], **which)

    def rearrange(self):
        self.aliased = self.chance.choice(list(BITS))
        self.both("SetAlias", alias=ALIAS, collection=self.aliased)
        # Refused for the collection that has the alias.
        name = self.chance.choice(list(BITS))
        self.both("DeleteCollection", name=name)
        self.both("CreateCollection", name=name, bits=BITS[name])

    def query(self):
        (name, bits), chance = self.target(), self.chance
        subject = {"id": self.ids(1)[0]} if chance.random() < 0.3 else {"code": self.code(bits)}
        return subject | {
            "collection": name,
            "k": chance.choice([0, 1, 7, 60, 1000]),
            "filter": chance.choice(["", chance.choice(FILTERS)]),
            "max_distance": chance.choice([None, None, 0, bits // 2 - 1]),
            "min_sequence": self.sequence,
        }

    def read(self):
        where = {"collection": self.target()[0], "min_sequence": self.sequence}
        self.pages("Search", **self.query())
        self.both("BatchSearch", requests=[self.query() for _ in range(5)])
        self.both("Get", ids=self.ids(20), **where)
        narrowing = self.chance.choice([{}, {"id_prefix": "é"}, {"filter": FILTERS[1]}])
        self.pages("List", page_size=self.chance.choice([0, 9, 500]), **narrowing, **where)
        self.both("GetCollection", name=where["collection"])
        self.both("ListCollections")
