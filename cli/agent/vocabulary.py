"""The words that `evals search` knows beyond the commands' own help: phrases, synonyms and keywords."""

from dataclasses import dataclass

# Rewritten first, as their words mean something else apart.
PHRASES = {
    r"use[ -]?cases?": "usecase",
    r"test[ -]?cases?|data ?sets?|test (?:sets?|data)": "testcase",
    r"(?:several|multiple|many) (?:correct|right|valid|accepted|acceptable) answers": "alternatives",
    r"ground[ -]truth|gold standard|answer keys?|(?:expected|correct|right|reference|ideal|model) answers?": "golden",
    r"(?:expected|correct|reference|desired) (?:outputs?|results?|responses?|values?|labels?)": "golden",
    r"system (?:messages?|prompts?)": "prompt",
    r"(?:get rid|dispose) of|(?:throw|toss|take|turn|switch) (?:\w+ )?(?:away|out|off)": "delete",
    r"can go|do away|don't (?:need|want)|no longer|(?:stop|quit) using": "delete",
    r"(?:set|hook|plug|wire) ?(?:up|in)\b": "setup",
    r"look (?:at|up)|pull up": "show",
    r"(?:pick up|carry on|keep going|left off)": "resume",
    r"(?:kick|fire|set) off": "start",
    r"(?:clean|tidy|free) ?up": "clean",
    r"(?:call|shut) (?:off|down)": "cancel",
    r"try (?:it|this|the tool|evals)(?: out)?": "demo",
    r"(?:wrong|bad|incorrect) (?:labels|goldens)": "mislabelled golden",
    r"(?:add|leave|write|attach) a note": "note",
    r"(?:hold|held)[ -]out": "holdout",
    r"how much": "cost",
    r"should (?:\w+ )?be": "should be expected update",
    r"should (?:we|i)": "compare",
    r"(?:see|check|test) (?:if|whether)": "verify test",
    r"how (?:far|long)|still (?:running|going)|(?:done|finished) yet": "progress",
    r"(?:get|got|gets|getting) (?:\w+ )?wrong|mak\w+ mistakes|mess\w* up|trip\w* up": "fail results",
    r"how many": "list",
    r"v\d[\d.]*": "prompt version",
    r"an eval|(?<=all )evals|(?<=my )evals|(?<=the )evals": "usecase",
    r"(?:a|another|more|new|the|my) tests?": "testcase",
    r"side[ -]by[ -]side|head[ -]to[ -]head|a/b": "compare",
    r"(?:not|\w+n't|cannot) (?:work|connect|reach|respond)\w*": "broken connect",
    r"rate[ -]limit\w*|too many requests": "ratelimit",
    r"pass ?(?:[@^]|at|hat) ?(?:k|\d+)": "passk",
    r"python (?:api|script|package|module)|from python": "pytest",
    r"unit tests?": "unittest",
    r"pull requests?": "pr",
    r"(?<=--)of|^of$|of(?= (?:setting|flag|option))": "jmespath",
    r"dry[ -]run": "preview",
    r"api[ -]keys?": "credentials",
    r"multi[ -]?turn|follow[ -]up (?:questions?|messages?)": "conversation",
    r"(?:tool|function)[ -]calls?|(?:call|invok|pick|us)\w* (?:\w+ ){1,2}(?:tools?|functions?)": "toolcall",
    r"(?:supported|backed) by|stick\w* to|mak\w+ (?:things|stuff|facts) up": "faithful",
    r"top[_ -][pk]|max[_ -]tokens|(?:reasoning|thinking)[_ -](?:effort|budget)": "hyperparameter",
    r"(?:no|without an?|without) headers?(?: row)?": "headerless",
    r"(?:cost|price) per \w+": "slo",
    r"for (?:the|my|your) (?:money|price|buck)|cost[ -]effective|trade[ -]?offs?": "pareto",
    r"multi[ -]?step|agentic|(?:tool|function)[ -](?:loops?|use|using|calling)": "toolloop",
    r"(?:simulat\w+|fake|synthetic|play\w*) (?:an? |the )?(?:users?|customers?)|user simulat\w+": "persona",
}
FILLER = """
a an the i me my we our us you your it its this that these those of to for in on at by with from as and or but
is are was were be been being am do does did done have has had how can could would should will want need like please let
get got give some any so if then there their them they into out up about just also too very s t don didn isn doesn evals
here even keep keeps getting go anything something m ve ll now
way possible thing things use using where when whether than
"""
# Words on a line stand for one another.
SYNONYMS = """
create add new make write register define insert append author setup introduce put
delete remove drop erase discard unregister destroy trash purge wipe clear forget reset retire scrap ditch \
    eliminate bin nuke cut deprecate rm disconnect
list enumerate browse all every which what exist available overview names ls inventory
show view see what look print display inspect read open detail info tell cat peek
update change edit fix replace modify correct amend overwrite revise adjust alter swap
usecase task suite scenario benchmark
testcase case example question row sample input item datapoint record
golden expected reference label truth target gold
prompt template instruction wording phrasing
model llm provider vendor gpt claude gemini llama ollama vllm openai anthropic azure mistral groq openrouter
scorer grader metric assertion judge rubric criteria evaluator checker grade grading scoring
adapter http rest api endpoint service webhook backend chatbot app bot curl wrapper fastapi flask django
run evaluate evaluation eval execute launch start experiment
sweep job experiment evaluation background
result output answer response reply generation say said
fail failure wrong incorrect miss mistake bad flunk
compare comparison versus vs diff difference against between beat outperform
better improve improvement help worse regress regression hurt degrade
best winning rank ranking winner leaderboard top strongest win
significant significance statistically noise chance luck real pvalue confidence
baseline pin reference benchmark bless approve lock snapshot yardstick bar
report dashboard chart html webpage page present summary
cancel stop abort kill halt terminate interrupt quit plug
wait block await poll until
progress status state finished running
log event trace
history past previous earlier recent last yesterday week month ago older
validate lint verify check valid wellformed malformed
doctor diagnose troubleshoot broken debug health unreachable
connect connection reach network proxy connectivity
credentials key auth authentication unauthorized 401
cache memoized
config configuration settings yaml file
merge combine join gather collect consolidate unify aggregate together
export archive pack bundle transfer move backup zip
import load upload ingest
spreadsheet csv excel xlsx tsv sheet parquet
prune clean reclaim housekeeping
disk space storage enormous huge bloated gigabytes
cost price spend money dollar pay bill expensive budget usd cheap cheaper buck cent charge
quick fast smoke sanity brief few handful small
resume continue restart crash recover unfinished
rescore regrade rejudge recompute recalculate reevaluate
rebuild reindex repair vanished disappeared corrupt damaged
init initialise bootstrap scaffold
project workspace repo repository folder directory
demo tutorial tour walkthrough quickstart
machine computer host node worker runner
conversation dialogue dialog chat
transcript trajectory
ci pipeline build github jenkins gitlab
"""


@dataclass(frozen=True)
class Words:
    """The everyday words for a command. A group's related words hold for all of its commands."""

    keywords: str = ""  # these count nearly as much as its name, and bring their synonyms
    related: str = ""


BY_COMMAND = {
    "completion": Words("tab autocomplete shell bash zsh fish"),
    "demo": Words(
        "try example sample tutorial tour offline quickstart see how it works",
        "toy play first beginner new explore started look around free hello world showcase",
    ),
    "doctor": Words(
        "api key keys credentials token env environment setup diagnose health connection reachable 401 works",
        "errors authentication refused denied picked detected loaded found set variable secret installed"
        " installation dependencies openai anthropic provider access ping problem wrong nothing",
    ),
    "init": Words(
        "new project start setup scaffold begin folder initialise",
        "empty scratch blank brand skeleton structure first started template starter",
    ),
    "validate": Words(
        "check lint verify files config mistakes typos syntax correct",
        "load spot catch problems errors ok right sanity preflight parse yaml configuration template broken",
    ),
    "adapter": Words(
        related="own custom internal company http rest service backend app application pipeline rag agent"
    ),
    "adapter create": Words(
        "new own custom http rest api service endpoint app rag agent wrap integrate scaffold",
        "evaluate server built connect integrate wrap bridge point deployed production",
    ),
    "adapter list": Words("custom http services apps which exist"),
    "adapter test": Words(
        "try verify debug once custom http service app selector pipeline works",
        "send request ping probe wired working respond",
    ),
    "adapter delete": Words("remove custom http service"),
    "golden": Words(
        related="expected answer label annotation truth solution desired supposed ideal case question example"
    ),
    "golden add": Words(
        "expected answer reference label ground truth correct output set promote approve accept snapshot",
        "accept approve promote annotate specify provide record attach outputs unlabelled",
    ),
    "golden update": Words(
        "change fix edit correct expected answer reference label ground truth",
        "relabel mislabelled wrong outdated typo stale",
    ),
    "golden list": Words("expected answers references labels"),
    "golden show": Words("view expected answer reference label"),
    "golden delete": Words("remove expected answer reference label"),
    "model": Words(related="llm sonnet haiku opus deepseek qwen bedrock deployment engine"),
    "model add": Words(
        "configure register connect llm endpoint server openai anthropic claude gpt ollama local temperature",
        "point switch support enable hosted self url temperature parameters price lmstudio together stream ttft",
    ),
    "model list": Words("llms endpoints configured which available", "registered known choose"),
    "model delete": Words("remove llm endpoint"),
    "prompt": Words(related="template instructions wording variant revision draft version"),
    "prompt create": Words(
        "new add write template wording system message variant",
        "save store try another different alternative tweak reword rewrite edit iterate fewshot",
    ),
    "prompt optimize": Words("optimise improve tune automatically search gepa", "better rewrite engineering evolve"),
    "prompt list": Words("templates versions which exist"),
    "prompt show": Words("view read template text wording"),
    "prompt delete": Words("remove template"),
    "scorer": Words(related="grade mark score measure assess metric rule criterion assertion check evaluated judged"),
    "scorer add": Words(
        "metric grader assertion check grade criteria match judge rubric schema similarity python",
        "penalise require ensure assert enforce must length long short words latency tool call regex pattern exact"
        " match custom python javascript node function toxicity polite format choice insensitive",
    ),
    "scorer test": Words("debug try print traceback stack crash broken", "function python exception one single"),
    "try": Words("playground quick quickly adhoc experiment ask oneoff", "input single reply saving storing without"),
    "query cases": Words(
        "hardest difficult flaky flakiest unstable inconsistent mislabelled suspect",
        "wrong bad golden always every model fail across",
    ),
    "query spend": Words("spent spending bill billing month monthly money dollars expenses", "cost total far paid"),
    "scorer list": Words("metrics graders assertions checks", "active applied current currently"),
    "scorer delete": Words("remove metric grader assertion check"),
    "test-case": Words(related="example question input row sample data item ticket edge corpus testing"),
    "test-case add": Words(
        "import load upload dataset data rows examples csv excel spreadsheet jsonl new question",
        "bring feed ingest extend grow expand json yaml file bulk extra include emails documents queries conversations",
    ),
    "test-case list": Words("dataset rows examples inputs browse", "dump count contents"),
    "test-case show": Words("view inspect one example row input", "single specific individual variables defined"),
    "test-case delete": Words("remove example row", "duplicate obsolete invalid exclude"),
    "use-case": Words(related="task suite eval feature scenario area benchmark"),
    "use-case create": Words(
        "new add make task suite eval benchmark", "begin start testing fresh blank separate another"
    ),
    "import promptfoo": Words("promptfooconfig migrate convert switch port", "bring move existing assertions"),
    "use-case list": Words("tasks suites evals which exist available", "evaluating covered defined"),
    "use-case show": Words("view inspect details task settings", "configured configuration describe about"),
    "use-case delete": Words("remove task suite"),
    "cache": Words(related="cached saved stored reused responses replies completions answers"),
    "cache show": Words("size stored replies stats", "big large size entries hits many statistics"),
    "cache clear": Words(
        "empty wipe flush forget stale stored replies responses", "invalidate bust expire evict purge reset"
    ),
    "rescore": Words(
        "regrade grade again existing saved recorded logged outputs changed scorer without calling",
        "apply new updated rubric old previous earlier outputs answers already production logs offline reuse",
    ),
    "run": Words(
        "evaluate execute start launch test benchmark sweep continue retry estimate quick budget background",
        "try score measure accuracy perform well good against split holdout",
    ),
    "sweep": Words(related="job run evaluation batch experiment"),
    "sweep list": Words(
        "history jobs past previous running active spent", "launched currently going spent total spending ongoing"
    ),
    "sweep show": Words(
        "status progress far along finished yet job details breakdown spent",
        "cases many percent percentage complete left remaining eta going alive stuck doing monitor check",
    ),
    "sweep wait": Words(
        "block until finished done complete background detached job",
        "hold sleep script synchronously ends completes over notify attach",
    ),
    "sweep logs": Words(
        "events retries throttled warnings tail happened background job",
        "throttling retrying slow messages happening watch follow",
    ),
    "sweep cancel": Words("stop abort kill halt terminate running background job", "pause end accident mistake oops"),
    "sweep delete": Words("remove erase run results", "bogus botched accidental"),
    "sweep prune": Words(
        "clean up old runs free disk space purge older",
        "folder big everything ancient stale month days retention garbage huge taking",
    ),
    "sweep export": Words(
        "save share send copy move archive portable file artifact upload shard colleague",
        "take another computer laptop elsewhere teammate hand download",
    ),
    "sweep merge": Words(
        "import combine join gather load shards parts matrix exported file parallel jobs",
        "together pieces partial stitch received reassemble",
    ),
    "baseline": Words(related="reference known good standard benchmark future pinned"),
    "baseline set": Words(
        "pin save record promote snapshot reference known good regression gate ci commit",
        "mark freeze remember promote tag save current official later against",
    ),
    "baseline list": Words("pinned saved references gates"),
    "baseline delete": Words("remove unpin reference"),
    "compare": Words(related="better worse versus difference outperform accurate"),
    "compare runs": Words(
        "diff difference significant better worse regression regressed changed versus before after pairwise",
        "two flipped changed broke fixed delta noise improvement real before after really gap",
    ),
    "compare labels": Words(
        "judge agreement kappa calibrate trust human annotators corrected bias disagreements",
        "reliable accurate agree people align rubric check validate true rate",
    ),
    "label": Words(related="human annotation annotator hand review judge verdict"),
    "label sample": Words("draw random annotate review spreadsheet blind", "pick subset sheet manually"),
    "label add": Words("import human annotations verdicts thumbs", "record mark save filled"),
    "label list": Words("human annotations verdicts", "who labelled"),
    "label delete": Words("remove human annotations verdicts", "undo"),
    "compare models": Words(
        "rank ranking leaderboard best cheapest which model choose pick winner tied",
        "sonnet haiku opus move migrate cheaper smaller bigger good enough switch upgrade downgrade performs"
        " accurate smartest",
    ),
    "compare grid": Words(
        "temperature params settings variants combinations effect pareto frontier ablation",
        "hyperparameter shots matters",
    ),
    "compare prompts": Words(
        "rank ranking best which prompt version wording choose pick winner tied",
        "help helped improve rewrite edit tweak new old variant template performs works effective",
    ),
    "sweep note": Words("note comment describe annotate remark memo", "edit change remember why"),
    "query runs": Words(
        "history past previous earlier recent scores find filter list",
        "scores accuracy results ran far trend time search above below lowest highest id past",
    ),
    "query results": Words(
        "failures failed wrong mistakes errors why outputs answers responses said inspect debug",
        "mistakes missed wrong incorrect failing passed individual each transcript reasoning verdict explanation"
        " rendered reason read replied generated answered case question model",
    ),
    "rebuild": Words(
        "reindex repair index database corrupt damaged missing",
        "sqlite db sync inconsistent regenerate restore disappeared lost journal recreate",
    ),
    "report": Words(
        "html page browser view share chart markdown pull request comment job summary junit xml csv spreadsheet",
        "open visual visualise graph plot document team manager boss stakeholders publish slack readable nice"
        " pretty export download results excel ui writeup",
    ),
    "view": Words(
        "viewer web app dashboard gui ui interactive browse localhost",
        "serve server live watch history trend explore inspect side grid annotate",
    ),
    "describe": Words(
        "flags options parameters arguments fields codes catalogue introspect capabilities accepts commands",
        "help usage syntax signature spec error codes return schema reference",
    ),
    "mcp": Words("context protocol server serve tools desktop cursor ide stdio"),
    "search": Words("discover lookup command"),
    "skill": Words(
        "guide manual documentation docs learn teach coding agent assistant install",
        "instructions readme explain workflow",
    ),
}
