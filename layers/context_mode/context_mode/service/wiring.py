"""The one place where things are wired. Each is made on first use, so a function imports only what it needs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from context_mode.aws import Aws
from context_mode.settings import Settings
from context_mode.store.service_state import REFRESH_SECONDS, ServiceState
from context_mode.store.table import Table

if TYPE_CHECKING:
    from context_mode.config.live import LiveConfig
    from context_mode.providers.gateway import ModelGateway
    from context_mode.store.blobs import Blobs
    from context_mode.store.erasure import Erasure
    from context_mode.store.index import Indexes
    from context_mode.store.jobs import Progress, Queues
    from context_mode.store.leases import Leases
    from context_mode.store.sessions import Catalog, Sessions
    from context_mode.store.usage import Quotas


P = ParamSpec("P")
T = TypeVar("T")

_READS_AT_ONCE = 32


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.aws = Aws(settings)
        self._readers = ThreadPoolExecutor(_READS_AT_ONCE, thread_name_prefix="read")

    def ahead(self, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Callable[[], T]:
        """Begin a read beside what the caller does next. Calling the result waits for it, and raises what it did."""
        return self._readers.submit(read, *args, **kwargs).result

    @cached_property
    def table(self) -> Table:
        return Table(self.aws, self.settings.environ["TABLE_NAME"])

    @cached_property
    def state(self) -> ServiceState:
        return ServiceState(self.table, float(self.settings.environ.get("STATE_REFRESH_SECONDS", REFRESH_SECONDS)))

    @cached_property
    def config(self) -> "LiveConfig":
        from context_mode.config.live import LiveConfig

        return LiveConfig(self.settings, self.state)

    @cached_property
    def models(self) -> "ModelGateway":
        from context_mode.providers.gateway import ModelGateway

        return ModelGateway(self.settings, self.aws, self.state)

    @cached_property
    def quotas(self) -> "Quotas":
        from context_mode.store.usage import Quotas

        return Quotas(self.table)

    @cached_property
    def blobs(self) -> "Blobs":
        from context_mode.store.blobs import Blobs

        return Blobs(self.aws, self.settings.environ["BUCKET_NAME"])

    @cached_property
    def sessions(self) -> "Sessions":
        from context_mode.store.sessions import Sessions

        return Sessions(self.table, self.blobs)

    @cached_property
    def indexes(self) -> "Indexes":
        from context_mode.store.index import Indexes

        return Indexes(self.table, self.blobs)

    @cached_property
    def leases(self) -> "Leases":
        from context_mode.store.leases import Leases

        return Leases(self.table, self.sessions)

    @cached_property
    def progress(self) -> "Progress":
        from context_mode.store.jobs import Progress

        return Progress(self.table, self.sessions.heads)

    @cached_property
    def catalog(self) -> "Catalog":
        from context_mode.store.sessions import Catalog

        return Catalog(self.table)

    @cached_property
    def erasure(self) -> "Erasure":
        from context_mode.store.erasure import Erasure

        return Erasure(self.table, self.blobs, self.sessions)

    @cached_property
    def queues(self) -> "Queues":
        from context_mode.store.jobs import Queues

        return Queues(self.aws, self.settings)
