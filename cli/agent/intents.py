"""What people want to do, and the flags that give it, for `evals search` and the skill."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Intent:
    """Something that people want, and the flags that give it. Search ranks these, and the skill lists them."""

    wish: str
    flags: str
    keywords: str
    command: str = "run"
    needs: str = "--use-case triage --model sim-large"  # the rest of an example that works in the demo

    @property
    def example(self) -> str:
        return " ".join(filter(None, ["evals", self.command, self.needs, self.flags]))


TRIAGE = "--use-case triage"
PRICED = f"{TRIAGE} --model claude-haiku-4-5 --dry-run"  # the demo's models have no price and no batch API


def _scorer(wish: str, flags: str, keywords: str) -> Intent:
    return Intent(wish, flags, keywords, "scorer add", TRIAGE)


def _topic(wish: str, name: str, keywords: str) -> Intent:
    return Intent(wish, name, keywords, "describe", "")


TOPICS = (
    _topic(
        "Case files, columns and prompts",
        "cases",
        "columns format image attachment multimodal jinja variables alternatives",
    ),
    _topic(
        "Data where it lies, few-shot examples",
        "sources",
        "headerless nested gzip join shot fewshot shuffle choices mmlu huggingface published",
    ),
    _topic("Scorers' settings, your own scorer", "scorers", "weight weighted signature custom function settings"),
    _topic("An agent with tools", "tools", "agent toolloop mcp steps mock stub"),
    _topic("Later turns, a simulated user", "conversation", "persona turns scripted"),
    _topic("Your own code as the model", "app", "rag python function code callable langchain llamaindex"),
    _topic("Metrics and gates on them", "metrics", "passk names available"),
    _topic("Grids and splits", "grid", "splits holdout dev overfit overfitting train"),
    _topic(
        "pytest and the Python API", "pytest", "python fixture library sdk notebook unittest programmatic assert gate"
    ),
)
BY_HEADING = {
    "File formats": TOPICS,
    "How much to run": (
        Intent("Quick check on a sample", "--fast", "smoke sanity few subset try"),
        Intent("Thorough check", "--thorough", "careful rigorous reliable deep exhaustive"),
        Intent("Repeat each case, to see flakiness", "--repeat 5", "times several variance consistent stable flaky"),
        Intent("Only the first cases", "--limit 5", "ten subset"),
        Intent("Only cases with a tag", "--tag easy", "category subset slice filter tagged"),
        Intent("Only one case", "--test-case t01", "single specific particular"),
        Intent("Retry only what failed", "--only-failed latest", "rerun redo again failing", needs=""),
        Intent("Every model and prompt", "--all-models --all-prompts", "matrix combination", needs=TRIAGE),
        Intent("Try several settings", "--param max_tokens=2,50", "grid vary temperature values hyperparameter"),
        Intent("Every use case", "--all-use-cases", "everything whole entire full", needs="--model sim-large"),
    ),
    "Money and pace": (
        Intent("Estimate the cost first", "--dry-run", "preview price tokens predict forecast before advance"),
        Intent("See the request and each setting's source", "--explain", "rendered sent payload exact preview"),
        Intent("Cap the spending", "--max-cost 5", "budget limit ceiling maximum most exceed dollars", needs=PRICED),
        Intent("Stay under a rate limit", "--rpm 6000", "ratelimit throttle slow 429 quota requests minute tpm"),
        Intent("Limit the calls at once", "--concurrency 16", "parallel simultaneous threads overload speed faster"),
        Intent("Give up on slow calls", "--timeout 30 --retries 2", "hang stuck deadline seconds attempts"),
        Intent("Wait out a long outage", "--patience 3600", "down unavailable 503 survive"),
        Intent("Call afresh", "--no-cache", "fresh bypass ignore skip without disable cached"),
        Intent("Stop paying for losers", "--race", "early eliminate losing hopeless", needs=f"{TRIAGE} --all-models"),
        Intent(
            "Pick a winner cheaply", "--race --within 0.02", "good enough near close", needs=f"{TRIAGE} --all-models"
        ),
        Intent("Half price, within a day", "--batch", "cheaper discount overnight bulk save", needs=PRICED),
    ),
    "Scoring": (
        _scorer("Have a model judge it", "--type judge --model sim-large --rubric 'Is polite'", "tone quality"),
        _scorer("Must contain some text", "--type contains --value billing", "includes mentions substring keyword"),
        _scorer("Must be valid JSON", "--type json", "output structured parses schema"),
        _scorer("Compare numbers by value", "--type number", "numeric arithmetic tolerance"),
        _scorer("Compare LaTeX by value", "--type math", "formula equation fraction symbolic boxed"),
        _scorer("Accept a near match", "--type similarity", "semantic fuzzy rouge embedding cosine close"),
    ),
    "Agents and RAG": (
        Intent("Start from an example", "--example rag", "rag classifier template starter scaffold", "init", ""),
        _scorer("Check the tool calls", "--type tool-call", "agent toolloop toolcall trajectory order arguments"),
        _scorer("Score the final state", "--type json --of state", "jmespath part field nested database metadata"),
        _scorer("Allow few steps", "--type steps --set max=5", "efficiency efficient iterations loops count number"),
        _scorer(
            "Score retrieval", "--type retrieval --set relevant=expected", "retriever rag recall precision mrr ndcg"
        ),
        _scorer(
            "Judge faithfulness",
            "--type judge --model sim-large --preset faithfulness",
            "faithfulness faithful grounded groundedness hallucination hallucinate relevance relevancy agreement",
        ),
        Intent(
            "Read transcripts and retrieved context",
            "--fields case,messages,context",
            "transcript conversation agent rag retrieved steps state toolcall",
            "query results",
            "--run latest",
        ),
    ),
    "Gates": (
        Intent("Fail CI under a score", "--fail-under 0.5", "threshold minimum below accuracy gate exit percent"),
        Intent(
            "Report F1 or another metric",
            "--metric macro_f1",
            "precision recall classifier confusion matrix imbalanced macro f1",
        ),
        Intent("Do all of K tries pass", "--repeat 3 --metric 'pass^3'", "passk reliability"),
        Intent("Fail CI on a metric", "--at-most latency_p95_ms=2000", "slo percentile p95 slow limit gate"),
        Intent("Fail CI on a regression", "--baseline latest", "gate worse drops guard catch block"),
        Intent("Stop a gate once it is clear", "--baseline latest --stop-early", "early verdict certain sooner fewer"),
        Intent("What drop can a gate detect", "--baseline latest --dry-run", "power detectable sample size enough"),
    ),
    "Long runs": (
        Intent("Run in the background", "--detach", "async asynchronous nohup daemon terminal leave later return"),
        Intent("Continue after an interruption", "--resume latest", "crashed killed died finish rest", needs=""),
        Intent("Never start it twice", "--idempotency-key nightly-1", "duplicate idempotent once double safe"),
        Intent("Split over CI jobs", "--shard 1/4", "divide partition parts machines parallel spread"),
        Intent("Spread over a cluster", "--cluster local", "dask distribute scale cores machines"),
    ),
    "Output": (
        Intent("Only the scores", "--summary --quiet", "less short terse silent compact"),
        Intent("Save results to a file", "--output results.ndjson", "write json dump"),
        Intent("See what failed, and why", "--status fail", "cases answers reason", "query results", "--run latest"),
        Intent("Read what the model said", "--fields case,output", "raw actual", "query results", "--run latest"),
        Intent("See the calls that errored", "--status error", "exceptions timed", "query results", "--run latest"),
        Intent("Keep failures as cases", "--from-run latest --status fail", "copy hard", "test-case add", TRIAGE),
        Intent("Find recent runs", "--since 7d", "today yesterday week date history", "query runs", ""),
        Intent("Get a file's JSON Schema", "--schema config", "editor yaml keys format vscode", "describe", ""),
    ),
}
INTENTS = [intent for intents in BY_HEADING.values() for intent in intents]
