"""The chat function. serve.py serves it."""

import os

from context_mode.handlers.chat import create_app, prepare
from context_mode.service.wiring import Services
from context_mode.settings import Settings

services = Services(Settings(dict(os.environ)))
prepare(services)
app = create_app(services)
