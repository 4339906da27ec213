"""No NumPy at all: text, dicts, small objects and recursion."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass


@dataclass
class Account:
    name: str
    balance: int = 0

    def deposit(self, amount):
        self.balance += amount
        return self.balance


def words_of(line):
    return [word.lower() for word in re.findall(r"\w+", line)]


def depth(tree):
    return 1 + max((depth(child) for child in tree), default=0)


def grown(height):
    return [grown(height - 1) for _ in range(3)] if height else []


random.seed(0)
names = ["".join(random.choices("abcdefgh", k=4)) for _ in range(2000)]
lines = [" ".join(random.choices(names, k=12)) for _ in range(100_000)]
counts, accounts = Counter(), {}
for line in lines:
    for word in words_of(line):
        counts[word] += 1
        if word not in accounts:
            accounts[word] = Account(word)
        accounts[word].deposit(len(word))
ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
print(json.dumps(ranked[:2]), depth(grown(12)))
