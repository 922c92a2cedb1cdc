from evalsweep.orchestrator.scoring.scorers import latex
from tests.support.scoring import assert_statuses


def test_answers_are_compared_by_value_and_one_that_never_ends_is_an_error(evals, monkeypatch):
    monkeypatch.setattr(latex, "CHILDREN", 1)
    evals.write("fractions.py", "raise SystemExit('not the standard one')")
    rows = [
        (r"So the answer is $\boxed{0.5}$.", r"\frac{1}{2}", "pass"),
        (r"First $x = 3$, and so \[\boxed{\dfrac{\sqrt{2}}{2}}\]", r"\frac{1}{\sqrt2}", "pass"),
        (r"$\boxed{(x+1)^2}$", "x^2+2x+1", "pass"),
        (r"2\sqrt{3}", r"\sqrt{12}", "pass"),
        (r"2\sqrt{3}", "2", "fail"),
        ("The answer is 1,000.", "Add them.\n#### 1000", "pass"),
        (r"\boxed{(2, 1)}", "(1, 2)", "fail"),
        (r"\boxed{[1, 2)}", "$[1,2)$", "pass"),
        (r"\boxed{18.9}", r"\$18.90", "pass"),
        (r"\boxed{17}", r"We find $x=17$, so it is $\boxed{7}$.", "fail"),
        (r"The answer is 2\sqrt{3}.", "2", "fail"),
        (r"It is 2\sqrt{3} units long.", "2", "fail"),
        (r"We get 2 \pi, as required.", r"2\pi", "pass"),
        ("The area comes to 12 m^2 in all.", "12", "pass"),
        ("**Answer:** x^2 + 1", "1+x^2", "pass"),
        ("1e6", "1000000", "pass"),
        (r"\boxed{0.0000002}", "0.0000001", "fail"),
        (r"\boxed{seat}", r"\text{east}", "fail"),
        ("1011_2", "1011_3", "fail"),
        ("It is 1011₂ in the end.", "1011_3", "fail"),
        (r"\boxed{1011_{2}}", "1011_2", "pass"),
        ("0x2F", "0x1F", "fail"),
        ("4:30", "2:15", "fail"),
        ("They meet at 2:15 in the park.", "2:15", "pass"),
        (r"\boxed{4:30 \text{ a.m.}}", r"4:30 \text{ p.m.}", "fail"),
        (r"\boxed{2\text{ hours } 45\text{ minutes}}", r"2\text{ hours } 15\text{ minutes}", "fail"),
        ("2024-04-03", "2024-03-04", "fail"),
        ("4:6", "2:3", "pass"),
        ("1:3:2", "1:2:3", "fail"),
        (r"\boxed{12\,500}", "512", "fail"),
        (r"\boxed{12 500}", "12500", "pass"),
        ("I don't know.", "7", "fail"),
        (r"\boxed{9^{9^{9^{9}}}}", "7", "error"),
    ]
    results = assert_statuses(evals, {"type": "math", "timeout": 4}, rows)
    assert results[-2]["scores"][0]["doubt"] == "unparsed"
    assert "over 4 s" in results[-1]["error"]["message"]


def test_a_missing_extra_is_named_before_any_call(evals, monkeypatch):
    monkeypatch.setattr(latex, "IS_INSTALLED", False)
    monkeypatch.setattr(latex, "MODULE", "not_installed")
    evals.use_case(scorers=["math"])
    assert "evalsweep[math]" in evals.fails("run --use-case u --model echo", code="missing_extra")["suggestion"]
