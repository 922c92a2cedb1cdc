"""The HTML report in a real browser."""

import pytest

from evalsweep.orchestrator.reports import page_data
from tests.support import reported
from tests.support.agents import troubled
from tests.support.browser import CHROMIUM, Browser
from tests.support.reported import HOSTILE, PIXEL, row
from tests.support.server import chat_reply, refusal

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as running:
        yield running


@pytest.fixture
def show(evals, browser):
    """Opens the latest sweep's page, which must raise nothing and fetch nothing."""
    path = evals.root / "report.html"

    def opened(**window):
        evals("report --output", path)
        return browser.open(path, **window)

    yield opened
    assert browser.complaints == []
    assert [url for url in browser.requests if not url.startswith("data:")] == [path.resolve().as_uri()]


@pytest.fixture
def pair(evals, server):
    """`new` loses two cases that `old` passes, wins one, and has an error on another."""
    wrong = {"old": {"plum"}, "new": {"apple", "pear"}}

    def respond(request):
        model = request.body["model"]
        if (model, request.prompt) == ("new", "fig"):
            return refusal(500, message="overheated")
        return f"a {'Rotten' if request.prompt in wrong[model] else 'ripe'} {request.prompt}"

    server.respond = respond
    evals.models(old=server.model("old"), new=server.model("new"))
    evals.use_case([row(name, name, f"a ripe {name}") for name in ("apple", "pear", "plum", "fig", "lime")])
    evals("run --use-case u --all-models --retries 0", status=2)


def cases(page):
    return page.texts(".case .id")


def test_search_finds_every_word_in_inputs_outputs_and_errors(pair, show):
    page = show()
    for words, found in {"rOTTEN": ["apple", "pear", "plum"], "pear rotten": ["pear"], "overheated": ["fig"]}.items():
        page.search(words)
        assert cases(page) == found
    page.search(".*")
    assert (cases(page), page.texts("#count")) == ([], ["0 of 5 cases."])
    page.search("rotten")
    page.choose("subject", "old / v1")
    assert cases(page) == ["plum"]


def test_regressions_are_against_the_picked_run_and_leave_errors_out(pair, show):
    page = show()
    page.click("#show [value=regressed]")
    page.choose("reference", "old / v1")
    assert cases(page) == ["apple", "pear"]
    assert "new / v1 against old / v1. Inconclusive: -0.25 on 4 paired cases" in page.texts(".verdict")[0]
    page.choose("reference", "new / v1 (1 error)")
    assert cases(page) == ["plum"]
    page.click("#show [value=improved]")
    assert cases(page) == ["apple", "pear"]
    page.click("#show [value=error]")
    assert cases(page) == ["fig"]


def test_regressions_against_the_baseline_are_those_that_the_gate_counted(evals, served, show):
    run = reported.after_baseline(evals, served)
    page = show()
    page.click("#show [value=regressed]")
    assert cases(page) == run["gate_detail"]["regressed_cases"] == ["lost"]
    assert run["gate_detail"]["reason"] in page.texts(".gates li")[0]
    assert page.texts("#show [value=improved]") == []


def test_the_keyboard_reaches_a_case_with_its_diff_and_reasons(pair, show):
    page = show()
    page.press("/")
    page.call("Input.insertText", text="pear")
    for key in ("Tab", "Tab", "Tab", "j", "Enter"):
        page.press(key)
    assert page.texts(".card h3") == ["old / v1", "new / v1"]
    assert (page.texts("pre del"), page.texts("pre ins")) == (["ripe"], ["Rotten"])
    assert "a Rotten pear" in page.texts(".reason")[1]
    page.press("Escape")
    assert (page.texts(".card"), page.js("document.activeElement.textContent")) == ([], "pear")


def test_a_diff_always_adds_up_to_both_texts(pair, show):
    check = """
        let seed = 1;
        const random = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
        const letters = [..."ab \\n🙂字."];
        const text = (size) => Array.from({length: size}, () => letters[random(7)]).join("");
        const without = (pieces, kind) => pieces.filter((piece) => piece[0] !== kind).map((piece) => piece[1]).join("");
        [...Array(300).keys(), 20000].filter((size) => {
            const [a, b] = [text(size), text(random(size + 1))];
            const pieces = diff(a, b);
            return without(pieces, "ins") !== a || without(pieces, "del") !== b;
        })"""
    assert show().js(check) == []


def test_hostile_text_is_shown_and_never_run(evals, show):
    reported.hostile(evals)
    page = show()
    page.click("[data-name=by_tag] summary")
    page.click(".case .id")
    for text in HOSTILE:
        assert page.texts(".card pre")[0] == text.replace("\0", "\\u0000").replace("\x1b", "\\u001b")
        page.press("j")
    assert page.texts(".breakdown tbody th") == [HOSTILE[2]]
    assert page.js("[window.ran ?? 0, document.images.length, document.scripts.length]") == [0, 0, 2]


def test_the_policy_refuses_script_and_requests_that_are_not_the_pages_own(evals, browser, server):
    evals.use_case(1)
    evals("run --use-case u --model echo")
    planted = f"<script>window.ran = 1</script><img src='{server.url}/x'></main>"
    page = browser.open(evals.write("page.html", evals("report --format html").out.replace("</main>", planted)))
    assert (page.js("window.ran"), server.seen, cases(page)) == (None, [], ["c0"])
    assert [failure.get("blockedReason") for failure in page.seen("Network.loadingFailed")] == ["csp"]


def test_use_cases_repeats_images_and_tool_calls(evals, served, show):
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    replies = iter(["yes", chat_reply("no", tool_calls=[call])])
    served.respond = lambda request: next(replies) if request.prompt == "coin" else request.prompt
    evals.write("dot.png", PIXEL)
    evals.use_case(2, "one")
    evals.use_case(
        [row("steady", "a", "a"), row("coin", "coin", "yes") | {"photo@image": "dot.png"}, row("free", "b")], "two"
    )
    evals("run --all-use-cases --repeat 2")
    page = show()
    assert (page.texts(".suite h2"), cases(page)) == (["one"], ["c0", "c1"])
    page.click(".tabs a:last-child")
    assert page.texts(".suite h2") == ["two"]
    assert page.texts(".case td b") == ["✓ 2 pass", "± 1 pass, 1 fail", "– 2 unscored"]
    page.click("#show [value=flaky]")
    assert cases(page) == ["coin"]
    page.click(".case .id")
    assert "look_up({})" in page.texts(".card pre")
    assert page.js("document.images[0].decode().then(() => document.images[0].naturalWidth)") == 1


def test_a_dropped_score_is_marked_wherever_it_appears(evals, show):
    reported.raced(evals)
    page = show()
    for place in (".scores tbody tr", ".grid tbody tr", ".plot .point", "#table thead th"):
        marked = ["dropped" in text for text in page.texts(place) if "poor" in text or "good" in text]
        assert marked == [False, True], place


def test_it_follows_the_colour_scheme_and_fits_a_phone(pair, show):
    backgrounds = set()
    for scheme, width in (("light", 1600), ("dark", 360)):
        page = show(scheme=scheme, width=width)
        page.click(".case .id")
        backgrounds.add(page.js("getComputedStyle(document.body).backgroundColor"))
        assert page.js("document.documentElement.scrollWidth") <= width
        assert page.js("document.querySelector('.card:last-child').getBoundingClientRect().right") <= width
    assert len(backgrounds) == 2


def test_ten_thousand_results_are_all_searched_and_only_a_page_is_drawn(evals, show):
    evals.use_case([row(f"c{n}", f"item-{n}.", f"item-{n}.") for n in range(5000)])
    evals.write("use-cases/u/prompts/v2.txt", "{{ input }}{{ '!' if input.endswith('00.') }}")
    evals("run --use-case u --model echo --all-prompts --summary --no-cache")
    page = show()
    assert page.texts("#count") == ["5,000 of 5,000 cases, showing 1 to 50."]
    assert page.js("document.querySelectorAll('*').length") < 2000
    page.click("#previous")
    page.click("#next")
    assert cases(page) == [f"c{n}" for n in range(50, 100)]
    page.search("item-4999.")
    assert cases(page) == ["c4999"]
    page.search("item")
    page.click("#show [value=regressed]")
    assert cases(page) == [f"c{n}" for n in range(100, 5000, 100)]


def test_a_trial_of_many_steps_has_its_transcript_as_text(evals, server, show, monkeypatch):
    run = troubled(evals, server)
    page = show()
    assert page.texts(".scores .number")[-6:-1] == ["1", "1", "1", "$80.00", "$0.020"]
    page.search("keyerror thanks")
    page.click(".case .id")
    labels = "user,assistant,call find,error find,call refund,result refund,assistant,user,assistant,state,state"
    assert page.texts(".transcript b") == labels.split(",")
    assert {"[red]Looking\\u001b[2J\nuser", "<b>Thanks", 'log = ["7"]'} <= set(page.texts(".transcript pre"))
    assert "4 steps, stopped at max_turns" in page.texts(".trial p")[0]
    assert (page.texts(".case .caveat"), page.texts(".cut")) == (["max_turns"], [])

    monkeypatch.setattr(page_data, "TRANSCRIPT_ROOM", 300)
    page = show()
    page.click(".case .id")
    assert page.texts(".cut code") == [f"evals query results --run {run['id']} --test-case=c0"]
