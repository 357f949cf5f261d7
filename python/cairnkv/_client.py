"""A connection to a server."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _arguments as arguments
from ._buffers import Buffer, Segments
from ._cache import Cache
from ._handle import Handle
from ._interrupts import raise_if_interrupted
from ._library import CData, ffi, lib, text
from ._missing import Missing, collecting_missing
from ._results import DataPath
from ._status import check
from ._tags import salt_tag
from ._transfers import Transfers


def connect(
    address: str | None = None,
    timeout: float | None = None,
    *,
    lazy: bool = False,
    mapping: bool = True,
    threads: int | None = None,
    secret_file: str | os.PathLike[str] | None = None,
    tls_ca_file: str | os.PathLike[str] | None = None,
    tenant: str | None = None,
    name: str | None = None,
) -> Client:
    """Connects to unix:PATH, or to tcp://, tls:// or rdma:// and HOST:PORT.

    A cluster is etcd://HOST:PORT/NAME, dns://NAME:PORT, or several addresses with commas between.
    Without an address it takes $CAIRN_SERVER, else finds a local server. `timeout` is each call's
    deadline in seconds (60 by default). With `lazy` it succeeds while the server is down. Without
    `mapping`, payloads stream over a Unix socket. `threads` move the bytes of one call. The two
    files take the place of $CAIRN_SECRET_FILE and $CAIRN_TLS_CA_FILE. A secret with the role
    operator may act for any `tenant`, instead of its own. The server's reports and logs show the
    client's `name`, by default $CAIRN_CLIENT_NAME or else PROGRAM@HOST.
    """
    flags = lib.CAIRN_CONNECT_LAZY if lazy else 0
    config = arguments.versioned(
        "struct cairn_config",
        flags=flags if mapping else flags | lib.CAIRN_CONNECT_NO_MAPPING,
        timeout_ms=arguments.timeout_ms(timeout),
        threads=arguments.unsigned(threads or 0, 32, "threads"),
    )
    paths = [arguments.c_path(path) for path in (secret_file, tls_ca_file)]
    config.secret_file, config.tls_ca_file = paths
    tenant_name = arguments.c_text(tenant, "the tenant")
    config.tenant = tenant_name
    own_name = arguments.c_text(name, "the name")
    config.name = own_name
    where = ffi.NULL if address is None else arguments.c_string(os.fsencode(address), "the address")
    client = ffi.new("struct cairn_client **")
    raise_if_interrupted()  # also installs this thread's check for interrupts
    check(lib.cairn_connect(where, config, client))
    return Client(client[0])


def _purge_flags(dry_run: bool, one_server: bool) -> int:
    return int((lib.CAIRN_DRY_RUN if dry_run else 0) | (lib.CAIRN_ONE_SERVER if one_server else 0))


class Client:
    """Made by `connect()`. Any thread may use it, and it reconnects by itself."""

    def __init__(self, pointer: CData) -> None:
        self._handle = Handle("client", pointer, lib.cairn_close, lib.cairn_shutdown)
        # Not at exit, where the program's own handlers may still want to flush.
        weakref.finalize(self, self._handle.close).atexit = False
        self.transfers = Transfers()
        weakref.finalize(self, self.transfers._handle.close).atexit = False

    def open(
        self,
        layout: arguments.LayoutSource,
        sizes: Mapping[tuple[int, int], int] | None = None,
        *,
        timeout: float | None = None,
    ) -> Cache:
        """Opens a layout, given as a dict, JSON text or a path, and registers it if it is new.

        For a layout without `bytes`, `sizes` maps (group, shard) to the size of its objects.
        """
        description = arguments.layout_json(layout)
        declared = arguments.shard_sizes(sizes or {})
        options = arguments.options(timeout)
        cache = ffi.new("struct cairn_cache **")
        with self._handle.use():
            check(
                lib.cairn_open(
                    self._handle.pointer, description, declared, len(declared), options, cache
                )
            )
            return Cache(self, cache[0])

    def register(self, address: int, size: int, *, timeout: float | None = None) -> None:
        """Registers long-lived host or GPU memory, so that RDMA need not page-lock or copy it.

        It must stay mapped until it is unregistered. Register GPU memory before the engine serves:
        the first such call also page-locks a local server's pool, however long that takes.
        """
        size = arguments.unsigned(size, 64, "the size")
        with self._handle.use():
            check(lib.cairn_register(self._handle.pointer, arguments.pointer(address), size))

    def unregister(self, address: int, *, timeout: float | None = None) -> None:
        with self._handle.use():
            check(lib.cairn_unregister(self._handle.pointer, arguments.pointer(address)))

    @property
    def data_path(self) -> str:
        """How payloads move now: "mapped", "stream" or "rdma"; "none" without a connection."""
        with self._handle.use():
            return text(lib.cairn_data_path(self._handle.pointer))

    def explain_path(self, buffer: Buffer, *, timeout: float | None = None) -> DataPath:
        """How the buffer's bytes would move now, and why."""
        segments = Segments(writable=False)
        segments.add(buffer)
        address = arguments.pointer(segments.table[0] if segments.table else 0)
        path = ffi.new("struct cairn_path *")
        with self._handle.use():
            check(
                lib.cairn_explain_path(
                    self._handle.pointer, address, arguments.options(timeout), path
                )
            )
        return DataPath(text(path.name), text(path.reason))

    def own_status(self) -> dict[str, Any]:
        """What the client itself has in use: links, registrations, page-locked memory, rails."""
        return dict(
            self._fetch(lambda client, _, json: lib.cairn_client_status(client, json), None)
        )

    def status(
        self, *, missing_members: Missing = None, timeout: float | None = None
    ) -> dict[str, Any]:
        """The server's limits, use and counters."""
        return dict(self._fetch(lib.cairn_server_status, timeout, missing=missing_members))

    def layouts(
        self, *, missing_members: Missing = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """The server's layouts and their use."""
        return list(self._fetch(lib.cairn_server_layouts, timeout, missing=missing_members))

    def tenants(
        self, *, missing_members: Missing = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """The client's tenant and its use, or for an admin or operator every tenant's."""
        return list(self._fetch(lib.cairn_server_tenants, timeout, missing=missing_members))

    def members(self, *, timeout: float | None = None) -> list[dict[str, Any]]:
        """A cluster's servers, each with its state and status."""
        return list(self._fetch(lib.cairn_members, timeout))

    def purge_salts(
        self,
        salts: Iterable[bytes | str],
        *,
        untagged: bool = False,
        dry_run: bool = False,
        one_server: bool = False,
        missing_members: Missing = None,
        timeout: float | None = None,
    ) -> list[dict[str, Any]]:
        """Durably deletes the prompts with these salts, in all layouts of the client's tenant.

        With `untagged` it also deletes those whose salt is not known. For each layout, the result
        has the `objects` that were deleted and the `untagged_objects` that are left.

        Through a proxy it ends as `incomplete`, unless `one_server` says that it hides no others.
        """
        if isinstance(salts, (str, bytes)) or None in (listed := list(salts)):
            raise TypeError("expected a list of salts, each of which is text or bytes")
        tags = [*map(salt_tag, listed), *([lib.CAIRN_TAG_NONE] if untagged else [])]

        def purge(client: CData, options: CData, report: CData) -> int:
            return int(lib.cairn_purge_tags(client, tags, len(tags), options, report))

        return list(self._fetch(purge, timeout, _purge_flags(dry_run, one_server), missing_members))

    def purge_tenant(
        self,
        *,
        dry_run: bool = False,
        one_server: bool = False,
        missing_members: Missing = None,
        timeout: float | None = None,
    ) -> list[dict[str, Any]]:
        """Durably deletes all objects of the `tenant` that was given to `connect`.

        For each layout, the result has the number of `objects` that were deleted. `one_server` is
        as for `purge_salts`.
        """
        flags = _purge_flags(dry_run, one_server)
        return list(self._fetch(lib.cairn_purge_tenant, timeout, flags, missing_members))

    def find_request(
        self, request_id: str, *, missing_members: Missing = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """The lookups that were made for this request, newest first, each with why it missed.

        If it finds none and could not ask every member of a cluster, it fails as `incomplete`.
        """
        wanted = arguments.request_id(request_id)
        return list(
            self._fetch(
                lambda client, *rest: lib.cairn_find_request(client, wanted, *rest),
                timeout,
                missing=missing_members,
            )
        )

    def _fetch(
        self,
        function: Callable[..., int],
        timeout: float | None,
        flags: int = 0,
        missing: Missing = None,
    ) -> Any:
        report = ffi.new("char **")
        options = arguments.options(timeout, flags=flags)
        with collecting_missing(options, missing), self._handle.use():
            check(function(self._handle.pointer, options, report))
        with ffi.gc(report[0], lib.cairn_free) as owned:
            return json.loads(text(owned))

    def close(self) -> None:
        """Cancels transfers and other threads' calls, and waits for them. It may be repeated."""
        self._handle.close()
        self.transfers._stop()
        self.transfers._handle.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
