"""More words that people use for a command, beyond its `keywords`. A group's hold for all its commands."""

TOPICS = {
    "use-case": "task suite eval feature scenario area benchmark",
    "use-case create": "begin start testing fresh blank separate another",
    "use-case list": "evaluating covered defined",
    "use-case show": "configured configuration describe about",
    "test-case": "example question input row sample data item ticket edge corpus testing",
    "test-case add": "bring feed ingest extend grow expand json yaml file bulk extra include"
    " emails documents queries conversations",
    "test-case list": "dump count contents",
    "test-case show": "single specific individual variables defined",
    "test-case delete": "duplicate obsolete invalid exclude",
    "golden": "expected answer label annotation truth solution desired supposed ideal case question example",
    "golden add": "accept approve promote annotate specify provide record attach outputs unlabelled",
    "golden update": "relabel mislabelled wrong outdated typo stale",
    "prompt": "template instructions wording variant revision draft version",
    "prompt create": "save store try another different alternative tweak reword rewrite edit iterate fewshot",
    "model": "llm sonnet haiku opus deepseek qwen bedrock deployment engine",
    "model add": "point switch support enable hosted self url temperature parameters price lmstudio together",
    "model list": "registered known choose",
    "scorer": "grade mark score measure assess metric rule criterion assertion check evaluated judged",
    "scorer add": "penalise require ensure assert enforce must length long short words latency tool call regex pattern"
    " exact match custom python function hallucination toxicity faithfulness polite format choice insensitive",
    "scorer list": "active applied current currently",
    "adapter": "own custom internal company http rest service backend app application pipeline rag agent",
    "adapter create": "evaluate server built connect integrate wrap bridge point deployed production",
    "adapter test": "send request ping probe wired working respond",
    "cache": "cached saved stored reused responses replies completions answers",
    "cache show": "big large size entries hits many statistics",
    "cache clear": "invalidate bust expire evict purge reset",
    "baseline": "reference known good standard benchmark future pinned",
    "baseline set": "mark freeze remember promote tag save current official later against",
    "compare": "better worse versus difference outperform accurate",
    "compare runs": "two flipped changed broke fixed delta noise improvement real before after really gap",
    "compare models": "sonnet haiku opus move migrate cheaper smaller bigger good enough switch upgrade"
    " downgrade performs accurate smartest",
    "compare prompts": "help helped improve rewrite edit tweak new old variant template performs works effective",
    "query runs": "scores accuracy results ran far trend time search above below lowest highest id past",
    "query results": "mistakes missed wrong incorrect failing passed individual each transcript reasoning verdict"
    " explanation reason read replied generated answered case question model",
    "report": "open visual visualise graph plot document team manager boss stakeholders publish slack readable"
    " nice pretty export download results excel ui writeup",
    "sweep": "job run evaluation batch experiment",
    "sweep list": "launched currently going spent total spending ongoing",
    "sweep show": "cases many percent percentage complete left remaining eta going alive stuck doing monitor check",
    "sweep wait": "hold sleep script synchronously ends completes over notify attach",
    "sweep logs": "throttling retrying slow messages happening watch follow",
    "sweep cancel": "pause end accident mistake oops",
    "sweep delete": "bogus botched accidental",
    "sweep prune": "folder big everything ancient stale month days retention garbage huge taking",
    "sweep export": "take another computer laptop elsewhere teammate hand download",
    "sweep merge": "together pieces partial stitch received reassemble",
    "run": "try score measure accuracy perform well good against",
    "rescore": "apply new updated rubric old previous earlier outputs answers already production logs offline reuse",
    "rebuild": "sqlite db sync inconsistent regenerate restore disappeared lost journal recreate",
    "validate": "load spot catch problems errors ok right sanity preflight parse yaml configuration template broken",
    "doctor": "errors authentication refused denied picked detected loaded found set variable secret installed"
    " installation dependencies openai anthropic provider access ping problem wrong nothing",
    "init": "empty scratch blank brand skeleton structure first started",
    "demo": "toy play first beginner new explore started look around free hello world showcase",
    "describe": "help usage syntax signature spec error codes return schema reference",
    "skill": "instructions readme explain workflow",
}


def of(command: str) -> str:
    return " ".join(TOPICS.get(name, "") for name in dict.fromkeys([command.split(maxsplit=1)[0], command]))
