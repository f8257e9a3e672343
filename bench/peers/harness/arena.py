"""The contestants, and the one moto and model that they share."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from contestants import terms

from context_mode_devkit.scripted import ScriptedModel
from context_mode_devkit.stack.sources import Delivery, QueueSource
from harness import environments
from harness.environments import OURS
from harness.model import Responder
from harness.processes import Server, Worker, free_port
from harness.stack import MeteredStack

DEFAULT_MODE = "layered"
MODES = (DEFAULT_MODE, "window")
WIDE = "wide"
"""A profile for the longest prompts that models take."""
RIVALS = ("strands", "langchain", "llamaindex")
FLOOR = "floor"
CONTESTANTS = (*MODES, *RIVALS, FLOOR)


def environment_of(contestant: str) -> str:
    return OURS if contestant in MODES else contestant


class Arena:
    """All that it starts ends with `cleanup`."""

    def __init__(self, contestants: Sequence[str], words_per_chunk: int, cleanup: ExitStack) -> None:
        self.contestants = contestants
        self.modes = [name for name in contestants if name in MODES]
        self._cleanup = cleanup
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="context-mode-bench-")))
        environments.stage(self._folder)
        self.model = cleanup.enter_context(ScriptedModel(record=False))
        self.model.respond = self.responder = Responder(words_per_chunk)
        self.stack = cleanup.enter_context(MeteredStack(self._config()))
        self.meter = self.stack.meter
        if self.modes:
            self._start_summarizer()
        self.servers: dict[str, Server] = {}
        for name in contestants:
            self.restart(name)

    def restart(self, name: str) -> None:
        """Replace the contestant's process with a new one, and wait until that is ready."""
        if name in self.servers:
            self.servers[name].stop()
        port = free_port()
        if name in MODES:
            command = [self._folder / "functions" / "chat" / "run.sh"]
            variables = {**self._our_variables("chat"), "AWS_LWA_PORT": str(port)}
        else:
            module = "with_boto3" if name == FLOOR else f"with_{name}"
            command = [environments.python(name), self._folder / "contestants" / "serve.py", str(port)]
            variables = {
                **self.stack.sealed_variables(name, self._folder),
                "PEER": module,
                "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.model.url,
            }
        server = self.servers[name] = Server(command, variables, self._folder / f"{name}.log", port)
        self._cleanup.callback(server.stop)
        server.wait_until_ready()

    def run_jobs(self, *, quiet: bool = False) -> None:
        """Hand the summarizer's process the jobs that are due. With `quiet`, so are those that have a delay."""
        while deliver := self._jobs.take() or (quiet and self._take_quiet_job()):
            deliver()
            dead = (self.stack.emulator.call("sqs", "ReceiveMessage", QueueUrl=url) for url in self._dead_jobs)
            if self.summarizer.failed or any(answer.get("Messages") for answer in dead):
                raise self.summarizer.failure("a job failed.")

    def _take_quiet_job(self) -> Delivery | None:
        self._quiet_jobs.skip_waits()  # Each time, since such a job may send itself on.
        return self._quiet_jobs.take()

    def _config(self) -> dict:
        profile = {
            "model": "main",
            "system_prompt": terms.SYSTEM_PROMPT,
            "max_context_tokens": terms.CONTEXT_TOKENS,
            "reserved_output_tokens": terms.OUTPUT_TOKENS,
        }
        return {
            # The peers leave no margin for error in their counts either.
            "models": {"main": {"provider": "bedrock", "name": terms.MODEL, "token_margin": 1}},
            "profiles": {
                **{mode: {**profile, "mode": mode} for mode in MODES},
                WIDE: {"model": "main", "mode": "full", "max_context_tokens": 1_000_000, "reserved_output_tokens": 800},
            },
        }

    def _start_summarizer(self) -> None:
        self.summarizer = Worker(
            [environments.python(OURS), self._folder / "contestants" / "lambda_runtime.py"],
            self._our_variables("summarizer"),
            self._folder / "summarizer.log",
            self._folder / "functions" / "summarizer",
        )
        self._cleanup.callback(self.summarizer.stop)
        outputs = self.stack.outputs
        self._jobs, self._quiet_jobs = self._source(outputs["SummaryQueueUrl"]), self._source(outputs["MemoryQueueUrl"])
        self._dead_jobs = outputs["SummaryDlqUrl"], outputs["MemoryDlqUrl"]

    def _source(self, url: str) -> QueueSource:
        mappings = self.stack.functions["summarizer"].events("SQS")
        [mapping] = [each for each in mappings if each["Queue"].endswith(url.rpartition("/")[2])]
        return QueueSource(self.summarizer, mapping, self.stack.emulator, url)

    def _our_variables(self, function: str) -> dict[str, str]:
        layer = str(self._folder / "layer")
        return {
            **self.stack.sealed_variables(OURS, self._folder),
            **self.stack.environment(function),
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.model.url,
            "PYTHONPATH": layer,
        }
