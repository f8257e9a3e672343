"""What the contestants run in. Each has its own packages, or one's pins would hold another back."""

import os
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from harness import PEERS, ROOT

OURS = "ours"

_HOME = ROOT / ".venv-bench"
_UV = ROOT / ".venv" / "bin" / "uv"
# Our layer ships only the service descriptions that it uses, which shortens a cold start. So do the peers.
_AWS_SERVICES = {"bedrock", "bedrock-runtime", "dynamodb", "s3", "secretsmanager", "sqs", "ssm"}
_REPORTED = ("botocore", "uvicorn", "strands", "langchain", "langgraph", "llama-index")


@cache
def interpreter() -> tuple[str, str]:
    """The path and version of Lambda's Python 3.13 if this machine has it, or else of the harness's own."""
    ask = ["-c", "import platform, sys; print(platform.python_version(), sys.executable)"]
    for name in filter(None, (shutil.which("python3.13"), sys.executable)):
        answer = subprocess.run(
            [name, *ask], env={**os.environ, "PYENV_VERSION": "3.13"}, capture_output=True, text=True
        )
        if answer.returncode == 0:
            break
    version, _, path = answer.stdout.strip().partition(" ")
    return path, version


def python(name: str) -> Path:
    return _HOME / name / "bin" / "python3"


def install(name: str) -> None:
    """Does nothing while the pins are those that were installed."""
    ours = ROOT / "layers" / "context_mode" / "requirements.txt"
    pins = ours if name == OURS else PEERS / "requirements" / f"{name}.txt"
    stamp, wanted = _HOME / name / "installed", f"{interpreter()}\n{pins.read_text()}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {name} in {_HOME.name}", file=sys.stderr)
    subprocess.run([_UV, "venv", "-q", "--clear", "-p", interpreter()[0], _HOME / name], check=True)
    options = ["-q", "--no-deps", "--compile-bytecode"]
    subprocess.run([_UV, "pip", "install", *options, "-p", python(name), "-r", pins], check=True)
    for service in (_packages(name) / "botocore" / "data").iterdir():
        if service.is_dir() and service.name not in _AWS_SERVICES:
            shutil.rmtree(service)
    stamp.write_text(wanted)


def versions(name: str) -> dict[str, str]:
    installed = metadata.distributions(path=[str(_packages(name))])
    found = {each.name.lower().replace("_", "-"): each.version for each in installed}
    return {package: found[package] for package in sorted(found) if package.startswith(_REPORTED)}


def stage(folder: Path) -> None:
    """Copy the code to be measured and compile it, so that an edit during the run changes nothing."""
    sources = {
        "layer/context_mode": ROOT / "layers" / "context_mode" / "context_mode",
        "functions": ROOT / "functions",
        "contestants": PEERS / "contestants",
    }
    for name, source in sources.items():
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(folder / "functions" / "chat" / "serve.py", folder / "contestants")
    subprocess.run([interpreter()[0], "-m", "compileall", "-q", folder], check=True)


def _packages(name: str) -> Path:
    return next((_HOME / name / "lib").glob("python*/site-packages"))
