"""Compose without changing the global state of a Hydra app that calls sentlab."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import setup_globals
from omegaconf import OmegaConf

_state_lock = Lock()


@contextmanager
def isolate_hydra_state() -> Iterator[None]:
    """Provide an uninitialized Hydra on copies of its singletons, under a lock.

    Initializing Hydra replaces the job name and resolvers such as `now`. Both are restored.
    """
    with _state_lock:
        if not OmegaConf.has_resolver("now"):
            setup_globals()  # interpolations are resolved after the state is restored
        registry = {Plugins: Plugins.instance()}  # `get_state` omits it, and it is slow to rebuild
        state = Singleton.get_state()
        original_instances = {cls: Singleton.instance(cls) for cls in state["instances"]}
        Singleton.set_state(state | {"instances": state["instances"] | registry})
        try:
            GlobalHydra.instance().clear()
            yield
        finally:
            Singleton.set_state(state | {"instances": original_instances | registry})
