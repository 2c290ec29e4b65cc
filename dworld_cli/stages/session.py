"""One command's hold on an episode: its record, and the robot and agents once they are needed."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar

from dworld_cli.agents.roles import Plan, Sense, make_agent
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.journal import Record
from dworld_cli.robot.client.connect import reopen
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.control.consent import Consent

if TYPE_CHECKING:
    from dworld_cli.agents.policy.lookahead import Lookahead

T = TypeVar("T")


class Session:
    """Use it as a context manager. Pass `sense` or `plan` to fill a role with an object of your own."""

    def __init__(self, folder: Path | str, sense: Sense | None = None, plan: Plan | None = None) -> None:
        self.record = Record(Path(folder))
        self._sense, self._plan = sense, plan
        self.open_link: Link | None = None
        self.scene = ""
        """The simulator's scene, known only to the command that started it."""
        self.stop_reason: Callable[[], str] = str
        """Asked while the robot moves and between stages; a text from it stops both."""
        self.consent = Consent()
        """A robot other than the simulator moves only with it: `Consent(given=True)` is `--yes`."""
        self.thinking = False
        """True while an agent works, which may take minutes and can be cut short with nothing lost."""

    def ask(self, question: Callable[[], T]) -> T:
        """Call on an agent."""
        self.thinking = True
        try:
            return question()
        finally:
            self.thinking = False

    @property
    def situation(self) -> Situation:
        return Situation(self.record)

    @cached_property
    def sense(self) -> Sense:
        return self._sense or make_agent("sense", self.record)

    @cached_property
    def plan(self) -> Plan:
        planner = self._plan or make_agent("plan", self.record)
        if (policy := self.record.setup.policy) is None:
            return planner
        from dworld_cli.agents.policy.plan import PolicyPlan

        return PolicyPlan(policy, self.situation.machine, planner)

    def lookahead(self, decision: Decision) -> "Lookahead | None":
        """What would follow this decision's chunk without a pause, if the chunk is a policy's and the robot can."""
        if self.record.setup.policy is None or self.consent.each or not self.link.snapshots:
            return None
        from dworld_cli.agents.policy.plan import PolicyPlan

        assert isinstance(self.plan, PolicyPlan)
        return self.plan.lookahead(self.situation, decision)

    @property
    def link(self) -> Link:
        if self.open_link is None:
            if not (address := self.record.setup.link):
                raise BadInput(f"{self.record.folder}: was imported and has no robot")
            self.open_link = reopen(address, self.situation.machine.file)
        return self.open_link

    def close(self) -> None:
        if self.open_link:
            self.open_link.close()
            self.open_link = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()
