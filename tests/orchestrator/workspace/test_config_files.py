import pytest

CONFIG = "use-cases/u/config.yaml"
SETTINGS = """\
# Ours
models:
    a:  # cheap
        provider: mock
        params: {stop: '# not a comment'}  # tuned

    # dear
    b: {provider: echo}
# the end of models
defaults: {retries: 2}
"""


@pytest.mark.parametrize(
    ("name", "text", "code", "line", "near"),
    [
        (CONFIG, "description: d\nscorer:\n  - type: exact\n", "unknown_key", 2, "scorers"),
        (CONFIG, "scorers:\n  - type: exact\n  - type: contians\n", "unknown_scorer", 3, "contains"),
        (CONFIG, "scorers:\n  - type: exact\n    extrcat: a\n", "unknown_key", 3, "extract"),
        (CONFIG, "\nScorers: [exact]\n", "unknown_key", 2, "scorers"),
        (CONFIG, "scorers: [exact]\nscorers: [contains]\n", "invalid_yaml", 2, None),
        (CONFIG, "description: d\n---\nscorers: [contains]\n", "invalid_yaml", 3, None),
        (CONFIG, "scorers:\n\t- exact\n", "invalid_yaml", 2, None),
        (CONFIG, "- exact\n", "invalid_config", 1, None),
        ("evals.yaml", "models:\n  m:\n    provider: opnai\n", "unknown_provider", 3, "openai"),
        ("evals.yaml", "models:\n  m:\n    provider: mock\n    param: {}\n", "unknown_key", 4, "params"),
        ("evals.yaml", "models:\n  m:\n    provider: mock\n    rpm: 1,000\n", "invalid_config", 4, None),
        ("evals.yaml", "models:\n  m:\n    provider: mock\n    params: {seed: '1'}\n", "invalid_config", 4, None),
        ("evals.yaml", "models:\n  m:\n    provider: mock\n    params:\n      top_p: 0,5", "invalid_config", 5, None),
        (CONFIG, "scorers:\n  - type: contains\n    match: ANY\n", "invalid_config", 3, "any"),
        ("evals.yaml", "defaults:\n  timeout: inf\n", "invalid_config", 2, None),
    ],
)
def test_a_mistake_stops_the_run_with_file_line_and_near_name(evals, served, name, text, code, line, near):
    evals.use_case()
    evals.write(name, text)
    for command in ("run --use-case u", "validate"):
        error = evals.fails(command, code=code)
        assert (error["path"], error["line"], next(iter(error["alternatives"]), None)) == (name, line, near)
    assert served.seen == []


@pytest.mark.parametrize(("text", "code"), [("prompt: v7", "prompt_not_found"), ("models: [mm]", "model_not_found")])
def test_validate_follows_the_names_in_a_config(evals, text, code):
    evals.use_case()
    evals.write(CONFIG, f"description: d\n{text}\n")
    error = evals.fails("validate", code=code)
    assert (error["path"], error["line"]) == (CONFIG, 2)


@pytest.mark.parametrize(
    ("flags", "code", "near"),
    [("--tag esy", "tag_not_found", "easy"), ("--test-case 01", "test_case_not_found", "001")],
)
def test_a_filter_that_matches_nothing_stops_the_run(evals, served, flags, code, near):
    evals.use_case([{"id": "001", "input": "a", "tags": ["easy"]}])
    assert evals.fails(f"run --use-case u {flags}", code=code)["alternatives"] == [near]
    assert served.seen == []


def test_settings_are_typed_by_where_they_stand(evals):
    evals.write(
        "evals.yaml",
        "models:\n  1.10: {provider: mock, model: 3.10, params: {temperature: .7, seed: 0, stop: [no, '1']}}",
    )
    (model,) = evals("model list").data
    assert model == {
        "name": "1.10",
        "provider": "mock",
        "model": "3.10",
        "params": {"temperature": 0.7, "seed": 0, "stop": ["no", "1"]},
    }


@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_edits_keep_comments_order_and_line_ends(evals, mark, ending):
    def saved(text):
        return (mark + text.replace("\n", ending)).encode()

    path = evals.write("evals.yaml", saved(SETTINGS))
    evals("model add --name c --provider mock")
    assert path.read_bytes() == saved(SETTINGS.replace("# the end", "    c:\n      provider: mock\n# the end"))
    evals("model delete --name c --yes")
    assert path.read_bytes() == saved(SETTINGS)
    evals("model add --name a --provider echo --force")
    replaced = "# Ours\nmodels:\n    # cheap\n    # tuned\n    a:\n      provider: echo\n"
    assert path.read_bytes() == saved(replaced + SETTINGS.partition("# tuned\n")[2])


@pytest.mark.parametrize(
    "scorers",
    [
        "scorers:\n- {type: exact, name: a}  # first\n- contains\n",
        "scorers:\n  - type: exact  # first\n    name: a\n  - type: contains\n",
        "scorers: [{type: exact, name: a}, contains]  # first\n",
    ],
)
def test_scorers_and_settings_are_replaced_in_place(evals, scorers):
    path = evals.write(CONFIG, f"description: old  # why\n{scorers}prompt: v1")
    evals("scorer add --type regex --value 1e5 --name a --force")
    evals("scorer add --type exact --name z")
    evals("scorer delete --name contains --yes")
    evals("use-case create --name u --description new --force")
    listed = evals("scorer list").data
    assert [(row["name"], row["type"]) for row in listed] == [("a", "regex"), ("z", "exact")]
    text = path.read_text()
    assert text.startswith("# why\ndescription: new\nscorers:") and text.endswith("prompt: v1\n") and "# first" in text


@pytest.mark.parametrize("text", ["", "# none yet", "---\n", "models:\n", "models: {}  # none\n", "{}", "models: ~\n"])
def test_the_first_model_is_added_to_any_empty_file(evals, text):
    evals.write("evals.yaml", text)
    evals("model add --name 001 --provider mock --param", "stop=['1e5', \"a\\nb\"]")
    assert evals("model list --fields name,params").data == [{"name": "001", "params": {"stop": ["1e5", "a\nb"]}}]
    evals("model delete --name 001 --yes")
    assert evals("model list").data == []


@pytest.mark.parametrize("scorers", ["exact", "{type: exact}", "\n  type: exact\n  name: exact"])
def test_a_lone_scorer_that_is_not_in_a_list_is_never_damaged(evals, scorers):
    path = evals.write(CONFIG, f"scorers: {scorers}\n")
    for line in ("scorer add --type contains", "scorer delete --name exact --yes"):
        evals.fails(line, code="cannot_edit")
    assert path.read_text() == f"scorers: {scorers}\n"
