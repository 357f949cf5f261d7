"""Engines with vLLM's own OffloadingConnector and Cairn's tier, configured as its page says."""

import importlib
import json
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import copy_engines
import engines
import models
import numpy as np
from servers import ROOT

# Once, here, and not again in each forked process.
importlib.import_module("vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector")
importlib.import_module("vllm.v1.kv_offload.tiering.spec")
importlib.import_module("cairnkv.vllm.tier")
copy_engines.register()


@dataclass
class TierSetup(models.Setup):
    """`transfer` has more options of the OffloadingConnector, and `siblings` are other tiers."""

    memory_layout: str = "LBHNC"  # as that connector requires
    engine_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def remove_cpu_tier(self):
        """vLLM leaves this file behind if it is killed, or fails to start."""
        Path(f"/dev/shm/vllm_offload_{self.engine_id}.mmap").unlink(missing_ok=True)

    def _kv_transfer(self, options):
        page = (ROOT / "docs" / "vllm-tier.md").read_text()
        own = json.loads(re.search("```json\n(.*?)```", page, re.DOTALL)[1])
        own["engine_id"] = self.engine_id
        extra = own["kv_connector_extra_config"]
        extra |= {"cpu_bytes_to_use": 16 << 20, **self.transfer}
        extra["secondary_tiers"][0] |= {"server": self.server, **self.options}
        extra["secondary_tiers"] += self.siblings
        if self.parent is None:
            return own
        return self.parent | {"kv_connector_extra_config": {"connectors": [own]}}


class TierEngine(engines.Engine):
    @property
    def manager(self):
        return self.scheduler.connector.scheduler.manager

    @property
    def tier(self):
        return self.manager.secondary_tiers[0]

    def check_connector_is_idle(self):
        assert (self.tier._lookups, self.tier._dropped, self.tier._transfers) == ({}, [], [])
        assert (self.tier._requests, self.tier._delayed) == ({}, [])
        assert (self.manager._jobs, self.manager._req_state) == ({}, {})

    def forget(self):
        """Also empties the CPU tier, and overwrites its rows."""
        assert self.scheduler.reset_prefix_cache(reset_connector=True)
        self.executor.call_unseen("poison")
        np.asarray(self.manager.primary_tier.get_kv_memoryview()).fill(-1)

    def layout(self):
        return self.tier._store.layout.description
