"""The page of cases in a real browser: the report from a file, and the same page in the viewer."""

import random

import pytest

from evalsweep.orchestrator.reports import page_data
from tests.support import reported, showcase
from tests.support.agents import troubled
from tests.support.reported import HOSTILE, PIXEL, row
from tests.support.server import chat_reply, refusal

in_both = pytest.mark.parametrize("show", ["file", "viewer"], indirect=True)


@pytest.fixture
def show(evals, browser, request):
    """Opens the latest sweep's page, which must raise nothing and fetch nothing from elsewhere."""
    path = evals.root / "report.html"
    viewer = getattr(request, "param", None) == "viewer" and request.getfixturevalue("viewer")

    def opened(**window):
        if not viewer:
            evals("report --output", path)
        return browser.open(viewer.url("/compare", sweep="latest") if viewer else path, **window)

    opened.is_file = not viewer
    yield opened
    assert browser.complaints == []
    own = f"http://{viewer.home.netloc}/" if viewer else path.resolve().as_uri()
    assert [url for url in browser.requests if not url.startswith(("data:", own))] == []
    browser.leave()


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


@in_both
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
    assert (cases(page), page.texts("#nothing h3")) == ([], ["Against which run?"])  # not another model's, unasked
    page.choose("reference", "old / v1")
    assert cases(page) == ["apple", "pear"]
    assert "new / v1 against old / v1. Inconclusive: -0.25 on 4 paired cases" in page.texts(".verdict")[0]
    page.choose("reference", "new / v1 (1 error)")
    assert cases(page) == ["plum"]
    page.click("#show [value=improved]")
    assert cases(page) == ["apple", "pear"]
    page.click("#show [value=error]")
    assert cases(page) == ["fig"]


@in_both
def test_regressions_against_the_baseline_are_those_that_the_gate_counted(evals, served, show):
    run = reported.after_baseline(evals, served)
    page = show()
    page.click("#show [value=regressed]")
    assert cases(page) == run["gate_detail"]["regressed_cases"] == ["lost"]
    assert run["gate_detail"]["reason"] in page.texts(".gates li")[0]
    assert page.texts("#show [value=improved]") == []
    assert page.texts(".baseline .score") == ["0.923"]
    page.click(".case .id")
    assert page.texts(".card h3") == ["baseline main (m / v1)", "m / v1 ↓ regressed"]
    assert page.texts(".card .said") == ["b", "wrong"]
    page = show(at="case=edited")
    assert page.texts(".card h3")[1] == "m / v1 case edited"


def test_a_baseline_whose_run_is_gone_still_has_its_scores(evals, served, show):
    reported.after_baseline(evals, served)
    evals("sweep delete --yes --id", evals("sweep list").data[-1]["sweep"])
    page = show(at="show=regressed")
    assert (cases(page), page.texts(".case .pill")) == (["lost"], ["score 1.000", "✗ fail"])


@in_both
def test_the_keyboard_reaches_a_case_with_its_diff_and_reasons(pair, show):
    page = show()
    page.press("/")
    page.type("pear")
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


@in_both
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


@in_both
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
    assert page.texts(".finding") == ["good / v1 won the race."]


def test_a_race_that_drops_no_run_says_that_it_has_no_winner(evals, show):
    evals.models(a={"provider": "echo"}, b={"provider": "echo"})
    evals.use_case(10)
    evals("run --use-case u --all-models --race")
    assert show().texts(".finding")[0].startswith("The race has no single winner: 2 runs are left.")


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

    page.click(".transcript summary")
    assert page.reload().texts(".transcript b") == []
    page.click(".transcript summary")
    assert (page.texts(".transcript b"), page.js("address.read().open")) == (labels.split(","), None)

    monkeypatch.setattr(page_data, "TRANSCRIPT_ROOM", 300)
    monkeypatch.setattr(page_data, "PROMPT_ROOM", 1)
    page = show()
    page.click(".case .id")
    assert page.texts(".prompt code") == ["evals view"] * show.is_file
    assert page.texts(".cut code") == [f"evals query results --run {run['id']} --test-case=c0"]


@in_both
def test_filters_and_the_open_case_are_in_the_address(evals, show):
    tagged = [row(f"t{n}", "q", "q" if n % 2 else "x") | {"tags": ["time"]} for n in range(120)]
    evals.use_case([row("other", "what time is it", "x") | {"tags": ["timeless"]}, *tagged])
    evals("run --use-case u --model echo --summary")
    page = show()
    page.choose("tag", "time")
    assert (page.texts("#count"), set(page.texts(".case .tag"))) == (["120 of 121 cases, showing 1 to 50."], {"time"})
    page.choose("scorer", "Failed by exact")
    page.search("T")
    page.click("#next")
    page.click(".case .id")
    page.click(".prompt summary")
    shown = ["#count", "#case-title", "#case-place", ".prompt pre"]
    wanted = [["60 of 121 cases, showing 51 to 60."], ["t100"], ["51 of 60"], ["q"]]
    assert list(map(page.texts, shown)) == wanted == list(map(page.reload().texts, shown))
    page.press("k")
    assert (page.texts("#case-title"), cases(page)[0]) == (["t98"], "t0")
    assert show(at="case=gone&tag=constructor&show=toString&page=x").texts("#case h3") == ["No such case"]


@in_both
def test_regressions_are_against_the_same_models_earlier_prompt(evals, server, show):
    def respond(request):
        asked = request.body["model"], request.prompt
        return refusal(500) if asked == ("a", "v10 broken") else "no" if asked in wrong else "yes"

    wrong = {("a", "v10 lost"), ("b", "v2 weak"), ("b", "v10 weak")}
    server.respond = respond
    evals.models(a=server.model("a"), b=server.model("b"))
    evals.use_case([row(name, name, "yes") for name in ("lost", "weak", "broken")])
    for version in ("v10", "v2"):
        evals.write(f"use-cases/u/prompts/{version}.txt", version + " {{ input }}")
    evals("run --use-case u --all-models --prompt v10 v2 --retries 0", status=2)
    page = show(at="show=regressed")
    assert (cases(page), page.texts(".verdict b")) == (["lost"], ["a / v10 against a / v2.", "b / v10 against b / v2."])
    assert "1 case went from a pass to an error" in page.texts("#remarks .notice")[1]
    page.click("#remarks a")
    assert cases(page) == ["broken"]
    page.click("#show [value=disputed]")
    assert cases(page) == ["lost", "weak"]


@in_both
def test_a_long_text_keeps_its_end_and_has_a_true_diff(evals, show):
    words = random.Random(1).choices([f"w{n}" for n in range(300)], k=3000)
    edited = ["first", *words[1:1500], "middle", *words[1501:-1], "last"]
    family = "👩‍👩‍👧‍👦"
    long = f"{'step ' * 3000}needle {'step ' * 3000}\nSo the answer is 42."
    rows = [
        row("long", long, "7"),
        row("near", " ".join(edited), " ".join(words)),
        row("emoji", "x" + family * 3000, "y"),
    ]
    evals.use_case([*rows, row("cafe", "Cafe\u0301", "y")])
    evals("run --use-case u --model echo")
    page = show()
    previews = page.texts(".case td .preview")
    assert (previews[0], previews[2].replace(family, "")) == ("… So the answer is 42.", "… ")
    assert page.texts(".case td .why")[0].startswith("exact: ")
    page.search("café")
    assert cases(page) == ["cafe"]
    page.search("needle")
    assert cases(page) == ([] if show.is_file else ["long"])
    assert ("may also be in 2 cases" in page.texts("#remarks")[0]) == show.is_file
    page = show(at="case=near")
    assert (page.texts(".diff del"), page.texts(".diff ins")) == (
        words[::1500] + words[-1:],
        ["first", "middle", "last"],
    )


def test_texts_that_differ_only_where_they_are_clipped_are_not_called_the_same(evals, show):
    evals.use_case([row("c", f"{'step ' * 3000}yes {'step ' * 3000}", f"{'step ' * 3000}nay {'step ' * 3000}")])
    evals("run --use-case u --model echo")
    (said,) = show(at="case=c&diff=golden").texts(".cut")
    assert said.startswith("It starts and ends as the golden does.")


def test_a_scorer_that_broke_has_not_failed_the_case(evals, server, show):
    server.respond = lambda request: "Hmm." if "q0" in str(request.body) else '{"reason": "No.", "pass": false}'
    evals.models(judge=server.model("judge"))
    evals.use_case(2, scorers=[{"type": "judge", "model": "judge", "rubric": "Good."}])
    evals("run --use-case u --model echo", status=2)
    assert cases(show(at="scorer=judge")) == ["c1"]


@in_both
def test_judges_images_tool_calls_and_arabic_on_a_desk_and_on_a_phone(evals, server, show):
    showcase.build(evals, server)
    page = show()
    assert (page.texts(".tabs [aria-current]"), len(page.texts(".gates.failed"))) == (["support gate failed"], 1)
    page.click(".gates li a")
    (regressed,) = page.texts("#show [aria-pressed=true]")
    assert regressed == f"Regressed {len(cases(page))}" and f"{len(cases(page))} case" in page.texts(".gates li")[0]
    page.click(".tabs a")
    assert (page.texts(".gates, .suite .notice"), cases(page)) == ([], ["c0", "c1"])
    page.click(".case .id")
    assert "call refund" in page.texts(".transcript b")
    light = page.js("getComputedStyle(document.body).backgroundColor")

    page = show(width=360, scheme="dark", at="case=arabic")
    assert page.js("getComputedStyle(document.body).backgroundColor") != light
    assert page.js("[document.documentElement, byId('case')].every((one) => one.scrollWidth <= 360)")
    page.until(".scroller.more")
    cut_off = "all('.scroll').filter((box) => box.checkVisibility() && box.scrollWidth > box.clientWidth + 2)"
    assert page.js(f"{cut_off}.every((box) => box.matches('.more > *'))")
    assert "It states the policy" in " ".join(page.texts(".reason"))
    place = """(at) => {
        const range = new Range(), text = document.querySelector("#case dd .line").firstChild;
        range.setStart(text, at), range.setEnd(text, at + 1);
        return range.getBoundingClientRect().x;
    }"""
    latin, arabic = page.js(f"[0, 10].map({place})")
    assert latin > arabic  # the first word of a right-to-left sentence is on the right


def test_long_names_stay_apart_in_the_chart(evals, show):
    names = [f"accounts-fireworks-models-llama-v3p1-{size}-instruct-turbo" for size in ("8b", "70b")]
    evals.models(**{name: {"provider": "mock", "params": {"reply": name[-17]}} for name in names})
    evals.use_case([row("c", "q", "8")])
    evals("run --use-case u --all-models")
    labels = show().texts(".point text")
    assert ["-8b-" in label or "…8b-" in label for label in labels] == [True, False] and "70b" in labels[1]
    assert max(map(len, labels)) <= 36


def test_the_tag_menu_has_the_commonest_tags_and_counts_the_rest(evals, show):
    evals.use_case(
        [row("a", "q", "q") | {"tags": ["z", *(f"t{n}" for n in range(502))]}, row("b", "q", "q") | {"tags": ["z"]}]
    )
    evals("run --use-case u --model echo --summary")
    assert show().js("all('#tag option').map((one) => one.text)")[-2:] == ["z", "3 more: search for one"]
