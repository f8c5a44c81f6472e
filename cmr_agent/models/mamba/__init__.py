"""The Mamba block (Gu and Dao, 2023) and its back ends."""

from cmr_agent.models.mamba.block import BACKENDS, Backend, MambaBlock, set_backend

__all__ = ["BACKENDS", "Backend", "MambaBlock", "set_backend"]
