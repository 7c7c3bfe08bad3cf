"""Sets Hydra up for one command, and leaves no trace of that for a caller who uses Hydra too."""

import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins

from hypexp.checks import require
from hypexp.console import log
from hypexp.errors import UserError
from hypexp.jobs.arguments import for_hydra
from hypexp.jobs.catalogue import CONF
from hypexp.jobs.launch import Launch
from hypexp.jobs.launchers import replace_launchers


@contextmanager
def hydra_session(launch: Launch) -> Iterator[tuple[Hydra, Namespace]]:
    """Yield a Hydra that knows the command's configs, and the command's words as Hydra reads them."""
    plugins = Plugins.instance()  # It stores the launchers' own configs, once.
    store, base = ConfigStore.instance(), version.VersionBase.instance()
    before = store.repo, base.version_base, HydraConfig.instance().cfg, plugins.class_name_to_class
    store.repo = {key: dict(node) if isinstance(node, dict) else node for key, node in store.repo.items()}
    plugins.class_name_to_class = dict(plugins.class_name_to_class)
    try:
        version.setbase("1.3")
        replace_launchers()
        arguments = _parse(for_hydra(launch.words, launch.name, launch.command))
        with _launchers_speaking():
            yield Hydra(launch.command, config_loader(arguments.config_dir)), arguments
    finally:
        store.repo, base.version_base, HydraConfig.instance().cfg, plugins.class_name_to_class = before


def config_loader(config_dir: str | None) -> ConfigLoaderImpl:
    """Return a loader of conf/, and of the folder that --config-dir adds."""
    search_path = create_config_search_path(str(CONF))
    if config_dir:
        require(Path(config_dir).is_dir(), f"There is no folder {config_dir}. Check --config-dir.")
        search_path.prepend(
            "command-line", f"file://{Path(config_dir).absolute()}", SearchPathQuery("schema")
        )
    return ConfigLoaderImpl(search_path)


def _parse(words: Sequence[str]) -> Namespace:
    def refuse(message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. --hydra-help lists the flags.")

    parser = get_args_parser()
    parser.error = refuse  # type: ignore[method-assign]
    return parser.parse_args(words)


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log(record.getMessage())


@contextmanager
def _launchers_speaking() -> Iterator[None]:
    """Print what launchers and sweepers log. Hydra's own way to do so would reconfigure all logging."""
    logger = logging.getLogger("hydra_plugins")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [_ToConsole()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
