"""Seeded damage to data, text and bytes. `FUZZ=100 pytest -k damaged` draws a hundred times as much."""

import copy
import os
import random

ODD = [
    *(
        None,
        True,
        False,
        0,
        -1,
        2.5,
        10**30,
        10**400,
        float("nan"),
        float("inf"),
        [],
        {},
        [[]],
        [None],
        [{}],
        {"": None},
    ),
    *(
        "",
        " ",
        "1e999",
        "٣",
        "\x00",
        "é🙂",
        "x" * 300,
        "{{",
        "{{ x }}",
        "{% for %}",
        "[",
        "(",
        "\\",
        "*",
        "..",
        "a.b[0]",
    ),
]


def trials(count, check):
    """What `check` returns for each of `count` seeded generators. Each kind of failure is shown, with its seed."""
    returned, failures = [], {}
    for seed in range(round(count * float(os.environ.get("FUZZ", "1")))):
        try:
            returned.append(check(random.Random(seed)))
        except Exception as error:
            error.add_note(f"with seed {seed}")
            failures.setdefault(str(error)[:60], error)
    if failures:
        raise ExceptionGroup("some seeds failed", list(failures.values())[:15])
    return returned


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def damaged(dice, whole, odd=()):
    """A copy in which up to three values are taken out, odd, or taken from another place in it."""
    holder = [copy.deepcopy(whole)]
    for _ in range(dice.randint(1, 3)):
        places = list(_places(holder))
        (parent, key), (other, other_key), way = dice.choice(places), dice.choice(places), dice.random()
        if way < 0.15 and parent is not holder:
            del parent[key]
        elif way < 0.25 and isinstance(parent, dict) and isinstance(other, dict):
            parent[other_key] = copy.deepcopy(other[other_key])
        else:
            parent[key] = copy.deepcopy(other[other_key] if way < 0.5 else dice.choice([*ODD, *odd]))
    return holder[0]


def spliced(dice, whole, pieces=()):
    """Text or bytes, of which up to three stretches are cut out, repeated, or replaced by one of the pieces."""
    for _ in range(dice.randint(1, 3)):
        start, other = dice.randint(0, len(whole)), dice.randint(0, len(whole))
        new = dice.choice([whole[:0], whole[other : other + 9], *dice.sample(pieces, min(len(pieces), 3))])
        whole = whole[:start] + new + whole[start + dice.choice([0, 0, 1, 5]) :]
    return whole
