from dworld_cli.cli.shell import LOOP, Folder, Result, command
from dworld_cli.cli.staging import opened, staged
from dworld_cli.cli.starting import Given, begin, refuse_options, with_starting_options


@command("observe", LOOP)
@with_starting_options
def observe(given: Given, folder: Folder) -> Result:
    """Start an episode's folder, or add an observation to it."""
    from dworld_cli.formats.records.journal import JOURNAL, SETUP, unbegun
    from dworld_cli.stages.observe import observe

    if not any((folder / name).exists() for name in (SETUP, JOURNAL)) or unbegun(folder):
        with begin(folder, given) as session:
            return staged(folder, session, scene=session.scene or None)
    refuse_options(given, folder)
    with opened(folder) as session:
        observe(session)
        return staged(folder, session)
