"""What only the viewer has, in a real browser: history, progress, edits and labelling."""

import threading

import pytest

from evalsweep.orchestrator.viewer import history
from tests.support.reported import row


@pytest.fixture
def page(browser, viewer):
    yield browser
    assert browser.complaints == []
    browser.leave()


def test_runs_of_any_sweeps_are_ticked_and_compared(evals, served, viewer, page, monkeypatch):
    evals.use_case([row(name, name, name) for name in ("kept", "lost", "edited", "removed")])
    first = evals("run --use-case u --note '<b>before'").run["id"]
    evals.use_case(
        [row("added", "a", "a"), row("edited", "edited", "x"), row("lost", "lost", "lost"), row("kept", "kept", "kept")]
    )
    served.respond = lambda request: request.prompt.replace("lost", "gone")
    second = evals("run --use-case u --no-cache --repeat 2").run["id"]
    page.open(viewer.url())
    assert (page.texts(".run .score"), page.texts(".note")) == (["0.500", "1.000"], ["<b>before"])
    assert page.js("[all('.mark').length, all('.trend').length]") == [2, 1]

    monkeypatch.setattr(history, "PAGE", 1)
    page.reload().click(".run input")
    page.follow(".foot a").click(".run input")
    assert page.reload().texts("#chosen span") == ["2 runs chosen"]
    page.follow("#chosen a")
    assert page.texts(".case .id") == ["added", "edited", "lost", "kept", "removed"]
    page.click("#show [value=regressed]")
    assert page.texts(".case .id") == ["lost"]
    compared = evals(f"compare runs --run-a {first} --run-b {second}").data
    assert f"Inconclusive: {compared['delta']:+.3g} on {compared['cases']} paired cases" in page.texts(".verdict")[0]


def test_runs_with_different_scorers_say_so(evals, viewer, page):
    evals.use_case([row("c", "a cat", "cat")], scorers=[{"type": "contains"}])
    first = evals("run --use-case u --model echo").run["id"]
    evals.use_case([row("c", "a cat", "cat")])
    second = evals("run --use-case u --model echo").run["id"]
    page.open(viewer.url("/compare", runs=f"{first},{second}"), at="show=regressed")
    assert "Their scorers differ" in page.texts(".verdict")[0]
    (advice,) = page.texts(".suite .notice code")
    rescored = evals(advice.removeprefix("evals")).run["id"]
    assert page.open(viewer.url("/compare", runs=f"{rescored},{second}")).texts(".suite .notice") == []


def test_a_sweep_of_another_process_is_followed_until_it_ends(evals, server, viewer, page):
    going_on = {"q2": threading.Event(), "q3": threading.Event()}
    server.respond = lambda request: (
        (request.prompt not in going_on or going_on[request.prompt].wait(60)) and request.prompt
    )
    evals.models(m=server.model(price={"input": 1000, "output": 2000}))
    evals.use_case(4)
    page.open(viewer.url())
    process = evals.start("run --use-case u --summary --concurrency 4")
    try:
        page.until(".running:has(progress[value='2'])")
        going_on["q2"].set()
        page.until(".running:has(progress[value='3'])")
        assert page.texts(".running :is(.spent, .done)") == ["$0.060 spent", "3 of 4"]
    finally:
        for event in going_on.values():
            event.set()
        evals.finish(process)
    assert page.until(".run").texts(".run .score") == ["1.000"]


def test_one_repeat_becomes_the_golden_and_a_case_is_copied(evals, served, viewer, page):
    replies = iter(["first", "second"])
    served.respond = lambda request: next(replies)
    evals.use_case([row("c", "q", "x")])
    evals.use_case(1, "hard")
    chosen = {one["repeat"]: one["output"] for one in evals("run --use-case u --repeat 2").results}[1]
    page.open(viewer.url("/compare", sweep="latest"), at="case=c")
    page.click(".trial + .trial .golden")
    assert evals("golden show --use-case u --test-id c").data["expected"] == "x"
    page.click(".replace")
    assert evals("golden show --use-case u --test-id c").data["expected"] == chosen
    page.click(".copy")
    assert evals("test-case show --use-case hard --id c").data["vars"] == {"input": "q"}
    page.click(".copy")
    assert page.texts(".outcome b") == ["hard has it already.", "Saved. The next run or rescore uses it."]
    page.events.clear()  # the browser logs the refusal to replace a golden unasked


def test_a_blind_draw_is_labelled_by_keys_and_then_checks_the_judge(evals, viewer, page):
    judge = {"provider": "mock", "params": {"reply": '{"reason": "Splendid.", "pass": true}'}}
    evals.models(marvel={"provider": "echo"}, judge=judge)
    evals.use_case(12, scorers=[{"type": "judge", "model": "judge", "rubric": "Good."}])
    run = evals("run --use-case u --model marvel").run["id"]

    def labels():
        return {one["case"]: (one["label"], one.get("note", "")) for one in evals(f"label list --run {run}").data}

    page.open(viewer.url("/compare", runs=run))
    assert "has not been checked" in page.texts(".suite .notice")[0]
    page.follow(".foot .primary").type("ann")
    page.press("Enter")
    page.js("document.activeElement.value = 3")
    page.press("Enter")
    first = page.texts("#shown h3")[0].removeprefix("Case ")
    assert not any(word in page.js("document.body.innerText") for word in ("marvel", "Splendid", "judge", run))
    page.press("p")
    assert labels() == {first: ("pass", "")}
    page.press("u")
    assert (labels(), page.texts("#shown h3")) == ({}, [f"Case {first}"])
    page.press("n")
    page.type("too poor")
    for key in ("Enter", "f", "p"):
        page.press(key)
    assert page.reload().texts("#place") == ["3 of 3 · 2 labelled by ann"]
    page.press("p")
    assert labels()[first] == ("fail", "too poor")

    check = evals(f"compare labels --run {run}").data
    page.follow("#finished a")
    assert page.texts(".tile b")[:2] == [f"{check['corrected']['score']:.3f}", "0.667"]
    assert page.texts(".disagreements :is(a, td .why)") == [first, "too poor", "Splendid."]
    page.follow(".disagreements a")
    assert page.texts("#case-title") == [first]
    assert page.texts("[data-title=Corrected]")[0].startswith(f"{check['corrected']['score']:.3f}")


def test_a_page_whose_sweep_or_server_is_gone_says_what_to_do(evals, viewer, page):
    evals.use_case(2)
    sweep = evals("run --use-case u --model echo").data["sweep"]
    page.open(viewer.url("/compare", sweep=sweep))
    page.call("Network.emulateNetworkConditions", offline=True, latency=0, downloadThroughput=-1, uploadThroughput=-1)
    try:
        page.click(".case .id")
    finally:
        page.call(
            "Network.emulateNetworkConditions", offline=False, latency=0, downloadThroughput=-1, uploadThroughput=-1
        )
    assert page.texts("#nothing code") == ["evals view"]
    page.click("#nothing button")
    assert page.texts("#case-title") == ["c0"]
    evals("sweep delete --yes --id", sweep)
    assert sweep in page.reload().texts(".empty h2")[0]
    page.follow(".empty a")
    assert page.texts(".empty h2") == ["No runs yet"]
