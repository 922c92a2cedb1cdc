"""Random promptfoo suites, whose model repeats the prompt."""

import random

OUTPUTS = [
    *(
        "Paris",
        " Paris\n\n",
        "paris is big",
        "PARIS, France",
        "a\r\nb",
        "line one\nline two",
        "Straße",
        "cafe\u0301",
        "42",
    ),
    *(
        "",
        " ",
        "0.3",
        "true",
        "it's “fine”",
        "a,b",
        "😀 ok",
        "x {{ missing }} y",
        "{{ n }} items",
        "{% raw",
        "1 + 1 = 2",
    ),
    *(
        'It is {"a": 1, "b": [1, 2]}.',
        '```json\n{"a": "x"}\n```',
        "so {a: 1} it",
        "a {b} c",
        'cut {"a": 1',
        "null",
        '"s"',
    ),
]
WORDS = [
    "Paris",
    "paris",
    "a",
    "b",
    "\n",
    "ss",
    "café",
    "cafe",
    "42",
    "’",
    "line",
    ",",
    " ",
    "{{ word }}",
    "{{ n }}",
    "{{ word | upper }}",
]
PATTERNS = [
    r"^Paris$",
    r"^line two",
    r"one$",
    r"\bis\b",
    r"^\w+$",
    r"a.+b",
    r"^.{4} ?",
    r"\d\s",
    "(?i)paris",
    "[A-Z]{2,}",
    r"^\s*$",
    "{{ word }}",
]
SCHEMAS = [None, {"type": "object", "required": ["a"]}, {"properties": {"a": {"type": "number"}}}, "type: string"]
JAVASCRIPT = [
    *(
        "output.length > 5",
        "output.length / 100",
        "0.3",
        "0",
        "output.includes('{{ word }}')",
        "JSON.parse(output) > 1",
        "'yes'",
    ),
    *(
        "const n = output.length; n % 2 === 0",
        "context.vars.n > 1",
        "x = 1;\nreturn output === context.prompt",
        "const a = 1\noutput",
    ),
    *(
        "({pass: output.length > 3, score: 0.25, reason: 'r'})",
        "({pass: true})",
        "output.(",
        "Promise.resolve(/a;b/.test(output))",
    ),
]
PYTHON = [
    "len(output) > 5",
    "0.3",
    "'true'",
    "context['vars']['n'] / 4",
    "if output:\n  return True\nreturn False",
    "1 / 0",
    "True\n",
]
PYTHON += ["{'pass': True, 'score': 0.4, 'reason': 'r'}", "'{{ word }}' in output", "json.loads(output) == 42"]
TRANSFORMS = [
    "output.trim()",
    "output.toUpperCase()",
    "({text: output, n: context.vars.n})",
    "JSON.stringify(output)",
    "String(output).length",
]
TAGS = [
    *(
        "{{ word }}",
        "{{ n }}",
        "{{ missing }}",
        "{{ data }}",
        "{{ data.tags }}",
        "{{ data | dump }}",
        "{{ data.tags | join(' & ') }}",
    ),
    *(
        "{{ n + 1 }}",
        "{{ n / 2 }}",
        "{{ word + n }}",
        "{{ data.tags.length }}",
        "{{ word | upper }}",
        "{{ word.toLowerCase() }}",
    ),
    *(
        "{% if data.tags %}T{% else %}F{% endif %}",
        "{% if n === 2 %}two{% elif n > 2 %}more{% endif %}",
        "{{ data.flag }}",
    ),
    *(
        "{% for t in data.tags %}{{ loop.index }}.{{ t }} {% endfor %}",
        "{{ missing | default('d') }}",
        "{{ data.no.more }}",
        "{{ id }}",
    ),
    *(
        "{% if maybe %}{{ maybe }}{% endif %}",
        "{{ maybe or 'none' }}",
        "{# note #}",
        "\n",
        " {{- word -}} ",
        "{{ 'y' if n == '2' }}",
    ),
    *(
        "{% for k, v in data %}{{ k }}={{ v }};{% endfor %}",
        "{{ word | replace('a', 'o') | title }}",
        "{{ expected }}",
        "{{ n | round }}",
    ),
]


def _assertion(draw, is_top=True):
    kinds = {
        "contains": lambda: draw.choice([*WORDS, 42]),
        "icontains": lambda: draw.choice(WORDS),
        "contains-any": lambda: draw.choice([draw.sample(WORDS, 2), "Paris, b", '"a,b", 42']),
        "contains-all": lambda: draw.choice([draw.sample(WORDS, 2), "a,b"]),
        "icontains-any": lambda: draw.sample(WORDS, 3),
        "icontains-all": lambda: draw.sample(WORDS, 2),
        "equals": lambda: draw.choice([*OUTPUTS[:9], 42, True, {"a": 1}, "{{ text }}"]),
        "starts-with": lambda: draw.choice([*WORDS, "1 + 1"]),
        "regex": lambda: draw.choice(PATTERNS),
        "levenshtein": lambda: draw.choice(WORDS[:6]),
        "word-count": lambda: draw.choice([1, {"min": 2}, {"min": 1, "max": 3}]),
        "is-json": lambda: draw.choice(SCHEMAS),
        "contains-json": lambda: draw.choice(SCHEMAS),
        "javascript": lambda: draw.choice(JAVASCRIPT),
        "python": lambda: draw.choice(PYTHON),
    }
    if is_top and draw.random() < 0.1:
        found = {"type": "assert-set", "assert": _assertions(draw, 1, False)}
    else:
        (kind,) = draw.choices(
            list(kinds), [0.3 if kind == "python" else 2 if kind == "javascript" else 1 for kind in kinds]
        )
        found = {"type": "not-" * (draw.random() < 0.4) + kind, "value": kinds[kind]()}
        found |= {"transform": draw.choice(TRANSFORMS)} if draw.random() < 0.12 else {}
    found |= {"threshold": draw.choice([0, 0.3, 0.5, 1])} if draw.random() < 0.3 else {}
    found |= {"weight": draw.choice([0, 0.5, 3])} if draw.random() < 0.25 else {}
    found |= {"metric": draw.choice("ab")} if draw.random() < 0.2 else {}
    return {key: value for key, value in found.items() if value is not None}


def _assertions(draw, least, is_top=True):
    """The first has a weight, since where none has one the score is known to differ, though not the verdict."""
    found = [_assertion(draw, is_top) for _ in range(draw.randint(least, 3))]
    return [one | {"weight": one.get("weight") or 1} for one in found[:1]] + found[1:]


def _test(draw, number):
    data = {"tags": draw.sample(["x", "y", 1.5, None], draw.randint(0, 3)), "flag": draw.choice([True, False, None, 0])}
    variables = {
        "text": draw.choice(OUTPUTS),
        "word": draw.choice(WORDS[:4]),
        "n": draw.choice([1, 2, 2.5, 4]),
        "data": data,
    }
    variables |= draw.choice([{}, {"maybe": "so"}, {"maybe": ""}, {"id": 7, "expected": "e"}, {"maybe": ["p", "q"]}])
    test = {"description": f"t{number}", "vars": variables, "assert": _assertions(draw, 0)}
    test |= {"threshold": draw.choice([0, 0.25, 0.5, 0.75])} if draw.random() < 0.25 else {}
    options = [{"transform": draw.choice(TRANSFORMS)}, {"prefix": "So: "}, {"disableDefaultAsserts": True}]
    return test | ({"options": draw.choice(options)} if draw.random() < 0.2 else {})


def suite(seed, tests=100):
    draw = random.Random(seed)
    model = {"id": "openai:chat:m", "config": {"apiBaseUrl": "{{ env.SERVICE_URL }}/v1"}}
    prompts = ["{{ text }}", *("Say " + " ".join(draw.sample(TAGS, 4)) + draw.choice(["\n", "\n!"]) for _ in range(2))]
    if has_service := seed % 3:  # which promptfoo would send a text that is JSON as if it were messages
        prompts[0] = '[{"role": "system", "content": "Be {{ data.tags }}."}, {"role": "user", "content": "{{ text }}"}]'
    return {
        "prompts": prompts,
        "providers": [model if has_service else "echo"],
        "defaultTest": {"assert": _assertions(draw, 1) if seed % 2 else []},
        "tests": [_test(draw, number) for number in range(tests)],
    }
