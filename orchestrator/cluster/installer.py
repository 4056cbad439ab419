"""The controller's side of the bootstrap: finds a node a Python that fits, and starts its agent."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import orchestrator
from orchestrator.cluster import bootstrap, fit, shell
from orchestrator.cluster.bundles.choice import Choice, NoBundle
from orchestrator.cluster.connection import STALL_TIME, Connection
from orchestrator.cluster.launchers.launcher import Launcher
from orchestrator.cluster.layers import Environment
from orchestrator.cluster.packages import name_of
from orchestrator.cluster.protocol import Message
from orchestrator.cluster.shell import Shell
from orchestrator.cluster.sources import Archive, Sources
from orchestrator.errors import Unavailable

UNFIT = ("architecture-mismatch", "python-missing", "python-mismatch", "environment-unusable")
"""The codes of a node that a bundle may serve."""

_LOADER = """
import sys, types
for name, source in {modules!r}:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
module.main()
"""

log = logging.getLogger(__name__)


class Installer:
    def __init__(self, launcher: Launcher, say: Callable[[str], None]) -> None:
        self.launcher, self.say = launcher, say
        self.command = shell.command(launcher.pythons())
        self.sources = Sources(launcher.scenario)
        root = Path(orchestrator.__file__).parent
        modules = [("orchestrator", ""), ("orchestrator.cluster", "")] + [
            (f"orchestrator.{name}", (root / f"{name.replace('.', '/')}.py").read_text("utf-8"))
            for name in bootstrap.SENT
        ]
        self.program = _LOADER.format(modules=modules)

    def install(self, host: str, connection: Connection, agent: list[str]) -> None:
        """The connection leads to `command`."""
        _Installation(self, host, connection, agent).run()


class _Installation:
    """Of one node: in the environment that the scenario names, its own Python, or a bundle's."""

    def __init__(
        self, installer: Installer, host: str, connection: Connection, agent: list[str]
    ) -> None:
        launcher = installer.launcher
        self._installer, self._sources = installer, installer.sources
        self._scenario = launcher.scenario
        self._host, self._connection, self._agent = host, connection, agent
        self._shell = Shell(connection, launcher.timeout, launcher.hung_code)

    def run(self) -> None:
        log.debug("%s: it is %s with glibc %s", self._host, self._shell.machine, self._shell.glibc)
        if path := self._scenario.environment.installed.on(self._shell.machine):
            self._with_installed(path)
            return
        environment, glibc = self._sources.own()
        try:
            self._with_own_python(environment, glibc)
        except Unavailable as unfit:
            if unfit.code not in UNFIT:
                raise
            choice = self._bundle_for(unfit)
            log.info("%s: %s, so it gets %s", self._host, unfit.reason, choice.bundle.path)
            self._with_bundle(choice)

    def _with_own_python(self, environment: Environment, glibc: Mapping[str, fit.Glibc]) -> None:
        fit.check_machine(self._shell.machine)
        self._check_python(self._shell.find_python(), self._scenario.ssh.python)
        fit.check_glibc(self._shell.glibc, glibc)
        self._shell.start_python(self._installer.program)
        self._send(environment, "the controller's libraries")

    def _bundle_for(self, unfit: Unavailable) -> Choice:
        try:
            return self._sources.bundle(self._shell.machine, self._shell.glibc)
        except NoBundle as advice:
            other = f", or name a Python {fit.PYTHON} there as ssh.python"
            remedy = f"{advice}{other if unfit.code.startswith('python-') else ''}"
            raise Unavailable(unfit.code, f"{unfit.reason}; {remedy}") from None
        except Unavailable as error:
            raise Unavailable(error.code, f"{unfit.reason}; {error.reason}") from error

    def _with_bundle(self, choice: Choice) -> None:
        self._shell.come_back()
        bundle, python = choice.bundle, choice.bundle.manifest.interpreter
        archives = {
            packed.layer: Archive(packed.size, partial(bundle.open, packed))
            for packed in (python, *choice.libraries)
        }
        interpreter = archives.pop(python.layer)
        if not self._shell.has_interpreter(self._scenario.ssh.cache, python.layer, python.size):
            what = f"Python {python.version} from {bundle.path.name}"
            self._installer.say(f"{self._host}: sending {what}, {python.size >> 20} MiB")
            self._shell.send_interpreter(interpreter.parts())
        found = self._shell.find_bundled_python()
        if found["python"] is None or found["lacks"]:
            cause = found.get("broken") or found.get("lacks") or "it cannot be executed"
            raise Unavailable(
                "environment-unusable",
                f"the Python of {bundle.path.name} does not start here: {cause}. It needs "
                f"{bundle.manifest.platform}, and a cache (ssh.cache) that is not mounted noexec. "
                f"If layers/{python.layer} in the cache is damaged, delete it",
            )
        self._shell.start_python(self._installer.program)
        self._send(choice.portable, f"the libraries of {bundle.path.name}", bundled=archives)

    def _with_installed(self, path: str) -> None:
        """What the scenario names is used or refused. Nothing takes its place."""
        found = self._shell.find_python([f"{path.rstrip('/')}/bin/python", path])
        self._check_python(found, f"Python at {path} (environment.installed)")
        code, needs = self._sources.installed(self._shell.machine)
        self._shell.start_python(self._installer.program)
        names = sorted(set(map(name_of, needs)))
        versions = self._connection.ask("versions", STALL_TIME, names=names)["versions"]
        if unmet := fit.unmet(needs, versions):
            reason = f"its {path} (environment.installed) {', and '.join(unmet)}"
            raise Unavailable("environment-unusable", reason)
        self._send(code, f"the libraries of {path}", installed=versions)

    def _check_python(self, found: Message, wanted: str) -> None:
        log.debug("%s: its Python is %s", self._host, found)
        fit.check_python(found, wanted)

    def _send(
        self,
        environment: Environment,
        libraries: str,
        bundled: Mapping[str, Archive] | None = None,
        installed: Mapping[str, str] | None = None,
    ) -> None:
        """Sends the layers that the node lacks, and has the agent started."""
        archives = {**(bundled or {}), **self._sources.archives(environment)}
        missing = self._connection.ask(
            "install",
            STALL_TIME,
            layers={name: archive.size for name, archive in archives.items()},
            code=environment.code.name,
            cache=self._scenario.ssh.cache,
            platform=[self._shell.machine, self._shell.glibc],
            bundled=bundled is not None,
            installed=installed,
            agent=[*self._agent, "--heartbeats"],
        )["missing"]
        if missing:
            size = sum(archives[name].size for name in missing) / (1 << 20)
            count = f"{len(missing)} of {len(archives)} layers"
            self._installer.say(f"{self._host}: sending {count}, {size:.0f} MiB")
        for name in missing:
            for part in archives[name].parts():
                self._connection.ask("part", STALL_TIME, part)
            self._connection.ask("part", STALL_TIME)
        try:
            self._connection.receive(STALL_TIME)
        except Unavailable as error:
            if error.code != "environment-unusable":
                raise
            raise Unavailable(error.code, f"{libraries} do not load here: {error}") from error
