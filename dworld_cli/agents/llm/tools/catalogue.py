"""The agents' tools. Each class is a tool's arguments, and its docstring is what the model reads."""

import re
from typing import Annotated, Literal

from pydantic import Field

from dworld_cli.agents.llm.agent_context import GIVEN, AgentContext
from dworld_cli.agents.llm.prompts import describe
from dworld_cli.agents.llm.tools import findings, pictures
from dworld_cli.agents.llm.tools.definition import Output, tool
from dworld_cli.checks.physics import physics_check
from dworld_cli.checks.review import validate_decision, validate_twin
from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.records.decision import Completion, Decision, Sentence
from dworld_cli.formats.records.twin import Viewpoint

OUTPUT_CHARACTERS = 8000
IMAGES_A_COMMAND = 3
_SHOWN = re.compile(r"^\[image (.+)\]$", re.MULTILINE)
_SAVED = re.compile(r"^\[saved (twin|decision)\.json\]$", re.MULTILINE)


class Shell(Model):
    """Run a bash command in your sandboxed workspace. It has `python` with the kit, numpy, scipy, cv2,
    matplotlib and mujoco. Files stay between commands and variables do not. Returns the output, the
    images from the kit's `show`, and the check of a twin or decision that the kit's `save` wrote."""

    command: str


@tool(Shell)
def shell(context: AgentContext, arguments: Shell) -> Output:
    outcome = context.run(arguments.command)
    text, images, half = outcome.output, [], OUTPUT_CHARACTERS // 2
    if len(text) > OUTPUT_CHARACTERS:
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
    names = list(dict.fromkeys(_SHOWN.findall(outcome.output)))
    for name in names[-IMAGES_A_COMMAND:]:
        try:
            images.append(pictures.shown(context.read(name)))
        except BadInput as error:
            text += f"\n[cannot show {name[:100]}: {str(error)[:300]}]"
    text += f"\n[only the last {IMAGES_A_COMMAND} images are shown]" if len(names) > IMAGES_A_COMMAND else ""
    if outcome.stopped or outcome.code:
        text += f"\n[ended: it {outcome.stopped}]" if outcome.stopped else f"\n[exit code {outcome.code}]"
    failed = bool(outcome.stopped or outcome.code)
    if not failed and (saved := _SAVED.findall(outcome.output)):
        # The check is what the agent would ask for next.
        check = check_twin if saved[-1] == "twin" else check_decision
        try:
            checked = check.run(context, check.arguments())
        except BadInput as error:
            checked = Output(f"Error: {error}", failed=True)
        return Output(f"{text.strip()}\n{checked.text}", [*images, *checked.images], failed=checked.failed)
    return Output(text.strip() or "[no output]", images, failed=failed)


class Look(Model):
    """Look at a camera's image, with pixel coordinates along its edges, or at an image file."""

    image: str
    """The number of a view, such as "2", or the path of a PNG or JPEG file."""
    box: Annotated[list[int], Field(max_length=4)] = []
    """To enlarge a part of a view: left, top, right, bottom in pixels."""


@tool(Look)
def view(context: AgentContext, arguments: Look) -> Output:
    if not re.fullmatch(r"[0-9]{1,9}", arguments.image):
        file = context.read(arguments.image)
        with naming(arguments.image):
            return Output(arguments.image, [pictures.shown(file)])
    views = context.situation.still_views
    if int(arguments.image) >= len(views):
        raise BadInput(f"there is no view {arguments.image}; the views: {describe.views(views)}")
    if len(arguments.box) not in (0, 4):
        raise BadInput("box takes four numbers: left, top, right, bottom")
    chosen = views[int(arguments.image)]
    return Output(f"View {arguments.image}, {chosen.name}.", [pictures.photo(chosen, arguments.box)])


class CheckTwin(Model):
    """Render a twin beside each camera's image with the difference in depth, and run the physics check."""

    file: str = "twin.json"


@tool(CheckTwin)
def check_twin(context: AgentContext, arguments: CheckTwin) -> Output:
    return findings.twin_checked(context.situation, context.read_twin(arguments.file))


class CheckDecision(Model):
    """A dry run of the acceptance test and of the gate on every chunk, with stills. Nothing moves, and no
    repair is used up."""

    file: str = "decision.json"


@tool(CheckDecision)
def check_decision(context: AgentContext, arguments: CheckDecision) -> Output:
    return findings.decision_checked(
        context.situation, Decision.parse(context.read(arguments.file), arguments.file)
    )


class Question(Model):
    """Ask Sense about the scene, without a reconstruction. The robot does not move."""

    question: Sentence


@tool(Question)
def ask_sense(context: AgentContext, arguments: Question) -> Output:
    if context.consult is None:
        raise BadInput("Sense is busy and cannot answer now")
    return Output(context.consult(arguments.question))


class Delegate(Model):
    """For a crowded scene: have sub-agents correct the draft in parallel, one region or object each. Their
    edits are merged into ../given/merged.json, with disagreements as ranges."""

    assignments: Annotated[list[Sentence], Field(min_length=1)]


@tool(Delegate)
def delegate(context: AgentContext, arguments: Delegate) -> Output:
    if context.split is None:
        raise BadInput("sub-agents only work on a reconstruction")
    twin, report = context.split(arguments.assignments)
    twin.save(context.place(GIVEN) / "merged.json")
    checked = findings.twin_checked(context.situation, twin)
    return Output(f"{report}\nThe merged twin, ../{GIVEN}/merged.json:\n{checked.text}", checked.images)


class SubmitTwin(Model):
    """End a reconstruction with this twin. "../given/draft.json" keeps the draft as it is."""

    file: str = "twin.json"


@tool(SubmitTwin)
def submit_twin(context: AgentContext, arguments: SubmitTwin) -> Output:
    twin = context.read_twin(arguments.file)
    validate_twin(twin, context.situation.robot)
    problems = physics_check(context.situation, twin).problems
    return Output("; ".join(["The twin is submitted", *problems]) + ".", result=twin)


class Judgment(Model):
    """End a completion check. `confirmed`: the images show the task done. `objection`: they show that it
    is not. `unseen`: they do not show enough; give viewpoints, or the episode ends unconfirmed."""

    verdict: Literal["confirmed", "objection", "unseen"]
    reasons: Annotated[list[Sentence], Field(min_length=1)]
    viewpoints: list[Annotated[list[float], Field(min_length=6, max_length=6)]] = []
    """Each is a camera's x, y, z and the x, y, z that it should look at."""


@tool(Judgment)
def submit_completion(context: AgentContext, arguments: Judgment) -> Output:
    viewpoints = [Viewpoint(pos=(x, y, z), look_at=(a, b, c)) for x, y, z, a, b, c in arguments.viewpoints]
    completion = Completion(verdict=arguments.verdict, reasons=arguments.reasons, viewpoints=viewpoints)
    return Output("The judgment is submitted.", result=completion)


class Answer(Model):
    """End Plan's question with your answer."""

    answer: Sentence


@tool(Answer)
def submit_answer(context: AgentContext, arguments: Answer) -> Output:
    return Output("The answer is submitted.", result=arguments.answer)


class SubmitDecision(Model):
    """End a planning call. The harness tests the revisions and gates the chunk; if it passes, the robot
    moves. "../given/proposal.json" takes the built-in proposal as it is."""

    file: str = "decision.json"


@tool(SubmitDecision)
def submit_decision(context: AgentContext, arguments: SubmitDecision) -> Output:
    decision = Decision.parse(context.read(arguments.file), arguments.file)
    validate_decision(context.situation, decision)
    warnings = describe.out_of_range(context.situation.current, decision.revisions)
    return Output("\n".join(["The decision is submitted.", *warnings]), result=decision)


SENSE = shell, view, check_twin, delegate, submit_twin, submit_completion, submit_answer
SUB_AGENT = shell, view, check_twin, submit_twin
PLAN = shell, view, check_twin, check_decision, ask_sense, submit_decision
EXTERNAL = shell, view, check_twin, check_decision, submit_twin, submit_decision, submit_completion
"""One agent has both roles, so it has no one to ask; and its sub-agents are its own affair."""
