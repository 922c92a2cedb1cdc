def refund(arguments: dict[str, str], state: dict[str, list[str]]) -> str:
    """`state` is this trial's own copy of the case's `shop@state`."""
    state["refunded"].append(arguments["id"])
    return "Refunded."
