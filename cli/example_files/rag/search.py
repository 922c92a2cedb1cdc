import re

PAGES = {
    "returns": "A refund is given within 30 days of purchase.",
    "shipping": "Delivery takes three working days.",
    "warranty": "The warranty lasts two years.",
    "payment": "You can pay by card or bank transfer.",
}


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}", text.lower()))


def search(arguments: dict[str, str]) -> list[dict[str, str]]:
    """The two pages that share the most words with the query."""
    shared = {name: len(words(text) & words(arguments["query"])) for name, text in PAGES.items()}
    best = sorted(PAGES, key=lambda name: -shared[name])[:2]
    return [{"id": name, "text": PAGES[name]} for name in best if shared[name]]
