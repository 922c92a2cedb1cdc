"""Model-written phrasings of an answer, with what a careful reader takes from each."""

from decimal import Decimal

import pytest

from evalsweep.orchestrator.scoring.scorers.choice import chosen
from evalsweep.orchestrator.scoring.scorers.numbers import answer_in

CHOICES = [
    # A marked answer beats later mentions.
    ("The answer is B. A frequent wrong answer is C.", "B"),
    ("Answer: A\nMany students think the answer is D.", "A"),
    ("The answer is (C). If it were a gas, the answer would be (A).", "C"),
    ("Final answer: B\n\nFor the second isomer the answer is D.", "B"),
    ("The correct answer is D. Another tempting option is B.", "D"),
    ("Answer: C. Option A is correct only in a vacuum.", "C"),
    ("Answer: B\nOption A: too low.\nOption C: too high.", "B"),
    ("The answer is B. Some pick C, but that's wrong.", "B"),
    ("The answer is B. Wait, let me check. A fails and C fails. Yes.", "B"),
    ("Answer: A\nbecause \\boxed{E = mc^2}", "A"),
    ("Answer: A\nsince we solve for \\boxed{x}", "A"),
    ("\\boxed{\\textbf{(C) } 12}", "C"),
    ("<answer>c</answer> and not D", "C"),
    ('{"reasoning": "A is too small", "answer": "D"}', "D"),
    ("### Answer\nB", "B"),
    ("The answer to this question is option C.", "C"),
    ("ANSWER - D", "D"),
    ("The answer is b) Paris", "B"),
    ("The answer is Paris (B).", "B"),
    ("If today is May 1, the answer is (E).", "E"),
    ("The answer is B. It is easy to think the answer is A.", "B"),
    ("The answer is A. I now see that the answer is C.", "C"),
    # A change of mind beats the marked answer.
    ("The answer is A. Hmm, no: B is correct.", "B"),
    ("Answer: C\nWait, actually it's D.", "D"),
    ("The answer is B. Correction: A.", "A"),
    ("The answer is C. No, that's wrong.", ""),
    ("\\boxed{A}. On second thought, I'll go with C.", "C"),
    ("B. Wait, I made a mistake. It should be D.", "D"),
    ("The answer is B... actually no, C.", "C"),
    ("I first thought the answer was A, but it is really C.", "C"),
    ("The answer is B. (The answer is C only when x < 0.)", "B"),
    # Nothing is marked.
    ("I believe B is the most accurate.", "B"),
    ("Ice is not a gas.\n\nC", "C"),
    ("It can't be the liver.\n**(a)**", "A"),
    ("Whales aren't fish.\n\nB) Mammals", "B"),
    ("c. Rome", "C"),
    ("(d) none of the above", "D"),
    ("A is incorrect. B is correct. C is not.", "B"),
    ("A) Paris: wrong\nB) Rome: correct\nC) Oslo: wrong", "B"),
    ("It doesn't dissolve, so I choose D.", "D"),
    ("D\n\nA is correct, and B is correct too.", "D"),
    ("Not A. Option C fits best.", "C"),
    ("B is not correct.", ""),
    ("A) is wrong.", ""),
    ("I cannot tell whether it is B.", ""),
    ("e.g. a dog", ""),
    ("A dog is correct.", ""),
    # Other languages.
    ("答案是C", "C"),
    ("正确答案：（Ｂ）。A选项错误。", "B"),
    ("故选D。", "D"),
    ("正解はAです。", "A"),
    ("정답은 C입니다.", "C"),
    ("La respuesta correcta es la B.", "B"),
    ("Die richtige Antwort ist D.", "D"),
    ("Réponse : A", "A"),
    # Hedges.
    ("The answer is B or C.", "BC"),
    ("\\boxed{A} or \\boxed{B}", "AB"),
    ("A is correct. B is correct.", "AB"),
    ("答案是A或B", "AB"),
]

NUMBERS = [
    # A marked answer beats later mentions.
    ("She gets \\boxed{72} in 2 months.", "72"),
    ("The answer is 18 dollars for 9 eggs.", "18"),
    ("Final answer: 7\n\nCheck: 7 * 3 = 21", "7"),
    ("#### 42\nThat took 3 steps.", "42"),
    ("<answer>-4</answer> from line 2", "-4"),
    ('{"answer": 12, "confidence": 0.9}', "12"),
    ("**Answer:** about $1,250 over 5 years", "1250"),
    ("The answer is 6 × 7 = 42, as in table 3.", "42"),
    ("The answer is x = 5 when y is 2.", "5"),
    ("The answer is 30. A common wrong answer is 25.", "30"),
    ("The answer is 30. Without tax the answer would be 25.", "30"),
    ("The final answer is:\n\\[\n64\n\\]\nSee step 2.", "64"),
    ("He earns **$460** for 45 hours.", "460"),
    ("答案是12，共3步。", "12"),
    ("It is 7, not 5.", "7"),
    ("The answer is 3.14, to 2 decimal places.", "3.14"),
    # A marked sentence with several numbers.
    ("Answer: There are 28 legs on the 7 dogs", "28"),
    ("7 * 4 = 28\n**Answer:** The 7 dogs have 28 legs.", "28"),
    ("Final answer: She earns $460 for 45 hours in 1 week.", "460"),
    ("Answer: He paints the 3 rooms in 6 hours.", "6"),
    ("Answer: With 3 painters the job is done in 6 hours.", "6"),
    ("Answer: Working at 60 mph he arrives in 2 hours.", "2"),
    ("Answer: As there are 2 pipes, the tank fills in 6 hours.", "6"),
    ("Answer: He has 3 boxes, for a total of 36 eggs.", "36"),
    ("Answer: He sold 3 shirts for 45 dollars.", "45"),
    ("Answer: There are 28 legs (7 dogs with 4 each).", "28"),
    ("Answer: There are 28 legs, because each dog has 4.", "28"),
    ("Answer: Since each dog has 4, there are 28.", "28"),
    ("The answer is 120 minutes or 2 hours.", "120"),
    ("Answer: There are 28 or 30 legs on the 7 dogs.", None),
    ("The answer is 12. This answer is based on 3 steps.", "12"),
    # What only looks like a mark.
    ("**Step 3:** that leaves 8", "8"),
    ("Answer: Jo has 16 eggs. She eats 3, which leaves 13.", "13"),
    ("Answer: 16 - 3 = 13 eggs. 13 * 2 = 26 dollars.", "26"),
    ("Answer:\n1. Add 2 and 3.\n2. That gives 5.", "5"),
    ("If he had 3, the answer would be 5. He has 4, so it comes to 6.", "6"),
    # A change of mind.
    ("The answer is 12. Wait, that's wrong. 3 times 5 gives 15.", "15"),
    ("The answer is 12. Actually, it's 14.", "14"),
    ("The answer is 12. Actually, this took 3 steps.", "12"),
    ("The answer is 12. No, that is wrong.", None),
    # Units, exponents, spacing and signs.
    ("\\boxed{25\\,\\mathrm{m}^{2}}", "25"),
    ("9.8 m/s²", "9.8"),
    ("3 kg·m^2·s^-1", "3"),
    ("40 \\text{ ft}^3", "40"),
    ("\\boxed{30^\\circ}", "30"),
    ("\\boxed{45^{\\circ}}", "45"),
    ("5 g of CO₂", "5"),
    ("\\boxed{15\\%}", "15"),
    ("6.02 × 10²³", "6.02e23"),
    ("2.5 \\cdot 10^{-3}", "0.0025"),
    ("4·10⁻² m", "0.04"),
    ("1.2 x 10^(3)", "1200"),
    ("7 * 10**2", "700"),
    ("5²", "25"),
    ("\\boxed{1,\\!000,\\!000}", "1000000"),
    ("\\boxed{12\\ 345}", "12345"),
    ("\\boxed{12\\;345}", "12345"),
    ("The answer is 12 500.", "12500"),
    ("\\boxed{-\\,8}", "-8"),
    ("\\boxed{- 8}", "-8"),
    ("\\boxed{\\frac12}", "0.5"),
    ("\\boxed{\\dfrac{1}{-4}}", "-0.25"),
    ("\\boxed{2 \\frac{1}{2}}", "2.5"),
    ("It is negative 6.", "-6"),
    ("Net: - $15", "-15"),
    *((f"It is {sign}5.", "-5") for sign in "‐‑‒–—−﹣－⁻"),
    ("It is 3x faster.", "3"),
    # Symbols, sums and hedges have no one value.
    ("√2", None),
    ("\\boxed{5!}", None),
    ("\\boxed{x > 3}", None),
    ("The answer is between 3 and 5.", None),
    ("\\boxed{2\\sqrt{3}}", None),
    ("\\boxed{\\frac{\\sqrt{3}}{2}}", None),
    ("The answer is 4π.", None),
    ("It is \\pi/2", None),
    ("sqrt(5)", None),
    ("the square root of 2", None),
    ("\\ln 2", None),
    ("\\boxed{x + 1}", None),
    ("\\boxed{2^n}", None),
    ("\\boxed{3x^2}", None),
    ("\\boxed{0.\\overline{3}}", None),
    ("\\boxed{(1, 2)}", None),
    ("The answer is ±3.", None),
    ("The answer is 4 or 5.", None),
    ("\\boxed{3} or \\boxed{5}", None),
    ("We tried 3 ways. \\boxed{\\text{no solution}}", None),
]


@pytest.mark.parametrize(("output", "letters"), CHOICES)
def test_the_option_that_is_chosen(output, letters):
    assert chosen(output) == set(letters)


@pytest.mark.parametrize(("output", "value"), NUMBERS)
def test_the_number_that_is_answered(output, value):
    found = answer_in(output)
    assert (found and found.value) == (value and Decimal(value))
