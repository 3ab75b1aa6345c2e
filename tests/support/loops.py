"""Random agents that compact at a trigger, each built either to get on with its work or to loop in one known way."""

from copy import deepcopy

from msgspec.structs import replace

from otelctx.simulator import Failure, Reply, ToolCall
from otelctx.storage import Store
from tests.support.compactors import SUMMARISERS, helper, small_agent, transcript
from tests.support.traffic import World
from tests.support.wires import WIRES

TRIGGER = 14_000  # tokens


class Worker:
    """`outages` is the chance that any one call meets a short outage, and is retried as an SDK would."""

    def __init__(self, world, wire=WIRES["messages"], summariser="flattened", keep=0, outages=0.0):
        self.world, self.random, self.agent = world, world.random, small_agent(world, wire)
        self.summariser, self.keep, self.outages = summariser, keep, outages
        self.trigger, self.compactions, self.results = TRIGGER, 0, {}

    def size(self):
        return self.random.randint(900, 1_300)

    def call(self, send, answer):
        for _ in range(self.random.randint(1, 3) * (self.random.random() < self.outages)):
            send(Failure(self.random.choice([429, 500, 529])))
        return send(answer)

    def use(self, tool, arguments, result):
        agent = self.agent
        sent = self.call(agent.send, Reply(self.world.prose(20), [ToolCall(tool, arguments)]))
        messages, [id] = agent.wire.reply(deepcopy(sent.data))
        agent.history.append(messages + agent.wire.results([(id, result)]))

    def answer(self, reply, then):
        sent = self.call(self.agent.send, reply)
        self.agent.history.append([*self.agent.wire.reply(deepcopy(sent.data))[0], self.agent.wire.user(then)])

    def same(self, name, tokens=None):
        """The same text each time."""
        return self.results.setdefault(name, self.world.prose(tokens or self.size()))

    def read(self, path=None):
        path = path or self.world.prose(8)
        self.use("read_file", {"path": path}, self.same(path))

    def edit(self):
        self.use("edit_file", {"path": "a.py", "text": self.world.prose(60)}, "Saved.")

    def run(self, command, result):
        """As shells do, it times the command, and the model says in new words what it is for."""
        header = f"Wall time: {self.random.uniform(0.1, 20):.2f} seconds\n"
        self.use("shell", {"command": command, "description": self.world.prose(6).strip()}, header + result)

    def ask_for_summary(self, answer):
        agent = self.agent
        if self.summariser == "worded":
            return agent.send(answer, [*agent.history, [agent.wire.user("Summarise the conversation so far.")]])
        if self.summariser == "abridged":  # it is shown only the start of each turn
            text = "\n".join(transcript(turn[-1:])[:2_800] for turn in agent.history)
            return helper(agent).send(answer, [[agent.wire.user(text)]])
        return SUMMARISERS[self.summariser](agent, answer, self.keep)

    @property
    def full(self):
        return self.agent.last and self.agent.last.prompt > self.trigger

    def compact(self):
        self.call(self.ask_for_summary, summary := self.world.prose(300))
        self.agent.replace_history(f"Stand: {summary}", self.keep)
        self.agent.last, self.compactions = None, self.compactions + 1

    def work(self, behaviour, compactions=4):
        """A behaviour is a generator that makes one call each time that it is advanced."""
        for _ in behaviour(self):
            if self.compactions == compactions:
                return
            if self.full:
                self.compact()


def reads(worker):
    while True:
        yield worker.read()


def polls(worker):
    """A job's status is the same for a long time. Its log is the same too, but is fetched only now and then."""
    tool, pause = worker.random.choice([("job_status", 5), ("shell", 90)])
    worker.agent.pause = pause
    while True:
        yield worker.use(tool, {"job": 7}, worker.same("log"))
        for _ in range(worker.random.randint(0, 1)):
            yield worker.use("shell", {"command": "state"}, "running")


def follows_a_log(worker):
    while True:
        yield worker.run("tail build.log", worker.world.prose(worker.size()))


def edits_and_tests(worker):
    """No edit cures the tests."""
    suites = range(worker.random.randint(1, 3))
    while True:
        yield worker.edit()
        for suite in suites:
            yield worker.run(f"test {suite}", f"Process exited with code 1\n{worker.same(suite)}")


def finds_its_place_again(worker):
    """After each compaction it reads a few files again, and then goes on."""
    seen = 0
    while True:
        if seen < worker.compactions or not worker.results:
            seen = worker.compactions
            for path in "abc":
                yield worker.read(path)
        yield worker.read()


def is_reminded(worker):
    while True:
        yield worker.read()
        worker.agent.history[-1].append(worker.agent.wire.user(worker.same("reminder", 100)))


def chats_in_short_replies(worker):
    """Every reply is cut off, and the user asks something else."""
    while True:
        yield worker.answer(Reply(worker.world.prose(worker.size()), cut_off=True), worker.world.prose(20))


def edits_and_tests_in_words(worker):
    worker.agent.tools = []
    while True:
        yield worker.answer(worker.world.prose(80), f"Saved:\n{worker.world.prose(60)}")
        yield worker.answer("I will run the tests again, to see whether that has helped.", worker.same("tests", 2_000))


def forgets_a_failure(worker):
    looks_first = worker.random.random() < 0.5
    while True:
        yield worker.run("deploy", f"Process exited with code 2\n{worker.same('error')}")
        if looks_first:
            yield worker.read("deploy.yml")


def forgets_a_failure_and_is_reminded(worker):
    """As in Claude Code, a note that changes is added to each result."""
    for left in range(1_000, 0, -1):
        note = f"\n\n<system-reminder>\n{left} tokens left\n</system-reminder>" * bool(left % 7)
        yield worker.run("deploy", f"Exit code 2\n{worker.same('error')}{note}")


def reads_the_same_files(worker):
    paths = [f"{number}.py" for number in range(worker.random.randint(2, 14))]
    while True:
        for path in paths:
            yield worker.read(path)
        yield worker.use("list_folder", {}, "src")


def is_always_cut_off(worker):
    for attempt in range(1_000):
        yield worker.answer(Reply(worker.world.prose(worker.size()), cut_off=True), f"Continue ({attempt}).")


def gets_one_message_again(worker):
    """The work itself is small, and real."""
    while True:
        yield worker.use("read_file", {"path": worker.world.prose(8)}, worker.world.prose(200))
        worker.agent.history[-1].append(worker.agent.wire.user(worker.same("rules")))


HEALTHY = (
    *(reads, polls, follows_a_log, edits_and_tests, finds_its_place_again, is_reminded),
    *(chats_in_short_replies, edits_and_tests_in_words),
)
# With what the alert's culprit must say.
LOOPS = {
    forgets_a_failure: "the same failing call of shell",
    forgets_a_failure_and_is_reminded: "the same failing call of shell",
    reads_the_same_files: "the same results of read_file",
    is_always_cut_off: "replies that are cut off",
    gets_one_message_again: "the same message",
}


def _spoilt(worker, spoil):
    world, process, params = worker.world, worker.world.process, worker.agent.params
    world.process, worker.agent.params = lambda sent: process(spoil(sent)), params | {"stream": True}
    worker.ask_for_summary(world.prose(300))
    world.process, worker.agent.params = process, params


def times_out(worker):
    _spoilt(worker, lambda sent: replace(sent, status=None, response=b""))


def is_abandoned(worker):
    _spoilt(worker, lambda sent: replace(sent, response=sent.response[: len(sent.response) // 4]))


# Each makes one attempt at a summary.
FAILURES = {
    "overloaded": lambda worker: worker.ask_for_summary(Failure(worker.random.choice([429, 503, 529]))),
    "server error": lambda worker: worker.ask_for_summary(Failure(worker.random.choice([500, 502]))),
    "times out": times_out,
    "abandoned": is_abandoned,
    "empty|cut off": lambda worker: worker.ask_for_summary(""),
    "cut off": lambda worker: worker.ask_for_summary(Reply(worker.world.prose(300), cut_off=True)),
}


def fail_to_compact(worker, attempt, attempts, turns_between):
    while not worker.full:
        worker.read()
    for _ in range(attempts):
        attempt(worker)
        for _ in range(turns_between):
            worker.edit()


def play(seed):
    """The world after one random run, and a pattern for the culprit. That is None if the run is healthy."""
    world = World(seed, memory=Store(None) if seed % 5 == 0 else None)
    random, process = world.random, world.process
    if world.memory:  # one process for each call
        world.process = lambda sent: (world.restart(), process(sent))[1]
    summariser = random.choice(["worded", "replayed", "flattened", "appended"])
    worker = Worker(world, random.choice([*WIRES.values()]), summariser, random.choice([0, 1]), outages=0.05)
    kind = random.choices(["healthy", "loop", "failing"], [2, 1, 1])[0]
    if kind == "failing":
        # An instruction that is appended in German, and never answered, looks like any other question.
        worker.summariser = "worded" if summariser == "appended" else summariser
        culprit, attempt = random.choice([*FAILURES.items()])
        fail_to_compact(worker, attempt, random.randint(5, 8), random.choice([0, 1, 2]))
        return world, culprit
    behaviour = random.choice([*LOOPS] if kind == "loop" else HEALTHY)
    worker.work(behaviour)
    return world, LOOPS.get(behaviour)
