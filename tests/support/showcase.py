"""A workspace with all that a page has to show: history, a judge, gates, images, tool calls and right-to-left text."""

import json
import zlib

from tests.support import agents
from tests.support.reported import PIXEL
from tests.support.server import refusal

ANSWERS = {
    "refund-window": ("How long do I have to ask for a refund?", "Thirty days from delivery.", "billing"),
    "two-charges": ("I was charged twice for my March order.", "We refund the second charge in five days.", "billing"),
    "late-parcel": ("My parcel has sat in the depot for nine days.", "We send a new one after seven days.", "shipping"),
    "customs": ("Who pays the customs fee to Norway?", "The buyer pays it on delivery.", "shipping"),
    "lost-phone": ("I lost the phone with my two-factor codes.", "Use one of your recovery codes.", "account"),
    "arabic": ("iPhone الجديد لم يصل بعد، ماذا أفعل؟", "DHL ستوصل الطلب خلال 3 أيام.", "shipping"),
    "hebrew": ("איך מבטלים את מנוי Premium שלי?", "Settings הוא המקום לביטול המנוי.", "account"),
    "cafe": ("Does the cafe\u0301 voucher work online? 👩‍👩‍👧‍👦", "Only in the shop.", "billing"),
    "photo": ("Is the damage in this photo covered?", "Yes, for a year.", "warranty"),
}
WORKING = (
    "Let me think about which of the shop's policies applies to this customer, one step after the other,"
    " since the policy pages say several things about it.\n"
)
SKILL = {"swift": 45, "sage": 65}  # in 100, and each later prompt adds to it


def _respond(request):
    model, prompt = request.body["model"], request.prompt
    if model == "judge":
        is_right = "contact support" not in json.dumps(request.body)
        reason = (
            "It states the policy and nothing else." if is_right else "It gives no policy, and sends the user away."
        )
        return json.dumps({"reason": reason, "pass": is_right})
    if request.body.get("tools"):
        return agents.REFUNDING(request)
    version = int(request.body["messages"][0]["content"][-2])
    _, answer, _ = next(one for one in ANSWERS.values() if one[0] in prompt)
    luck = zlib.crc32(f"{model}{prompt}".encode()) % 80 + zlib.crc32(f"{version}{prompt}".encode()) % 40
    if (model, version, prompt) == ("swift", 3, ANSWERS["customs"][0]):
        return refusal(500, message="The service is overloaded.")
    return WORKING + (answer if luck < SKILL[model] + 10 * version else "I am not sure, so please contact support.")


def build(evals, server, copies=1):
    """Two sweeps of `support`, a prompt version each, and a third of all three versions with the use case `agent`."""
    server.respond = _respond
    prices = {"swift": 0.4, "sage": 3, "judge": 1}
    evals.models(
        **{name: server.model(name, price={"input": 50 * usd, "output": 200 * usd}) for name, usd in prices.items()}
    )
    evals.write("dot.png", PIXEL)
    rows = [
        {"id": name + f"-{n}" * bool(n), "input": text + f" (ticket {n})" * bool(n), "expected": answer, "tags": [tag]}
        | ({"photo@image": "dot.png"} if name == "photo" else {})
        for n in range(copies)
        for name, (text, answer, tag) in ANSWERS.items()
    ]
    scorers = [{"type": "judge", "model": "judge", "rubric": "It states the policy."}, {"type": "contains"}]
    evals.use_case(rows, "support", scorers=scorers)
    (evals.root / "use-cases/support/prompts/v1.txt").unlink()
    for version in (1, 2, 3):
        system = f"You answer a shop's customers, by its policies. Revision {version}."
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "{{ input }}"}]
        evals.write(f"use-cases/support/prompts/v{version}.yaml", messages)
    agents.shop(evals, 2)
    (evals.root / "use-cases/u").rename(evals.root / "use-cases/agent")
    for version in (1, 2):
        evals(f"run --use-case support --model swift sage --prompt v{version} --summary")
    evals("baseline set --run support/sage/v2 --name main")
    evals.write("use-cases/support/config.yaml", {"scorers": scorers, "gate": {"baseline": "main", "strict": True}})
    return evals("run --all-use-cases --model swift sage --all-prompts --retries 0 --summary", status=None).data
