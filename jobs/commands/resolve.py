"""Look up a command's names in the configuration: spell them, infer what is certain, and ask for the rest."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from onelane.jobs.commands.format import line, offer
from onelane.jobs.commands.suggest import FILLER
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command, Refusal
from onelane.jobs.text import excerpt, find, nearest, one_of


def resolve(command: Command, config: Config, here: str | None) -> Command:
    """The complete command, or a Refusal whose offers each differ from the draft in the one doubtful name."""
    takes = VERBS[command.verb].takes
    if "project" in takes and (command.project is not None or not VERBS[command.verb].optional):
        command = replace(command, project=_project(command, config, here))
    if "target" in takes and (command.target is not None or command.project):
        command = replace(command, target=_target(command, config))
    if "task" in takes:
        name = _pick("task", command.name, config.tasks, lambda name: replace(command, name=name))
        command = replace(command, name=name, project=config.tasks[name].project)
        return replace(command, params=_params(command, config.tasks[name].params))
    if "schedule" in takes:
        name = _pick("schedule", command.name, config.schedules, lambda name: replace(command, name=name))
        return replace(command, name=name)
    if "lock" in takes:
        if not command.name:
            raise Refusal("Which lock? Write `evict LOCK`, with a key from `status`.", offer(Command("status")))
        return replace(command, name=find(command.name, [*config.projects, *config.tasks]) or command.name)
    return command


def _project(command: Command, config: Config, here: str | None) -> str:
    # `ship "api"` in the channel of site is more likely a slip than a commit message.
    message = command.text if command.text and "message" in VERBS[command.verb].takes else ""
    if command.project is None and here and find(message.partition(":")[0], config.projects) in (None, here):
        return here
    names = config.projects if command.project else _candidates(command, config)
    return _pick("project", command.project, names, lambda name: replace(command, project=name))


def _candidates(command: Command, config: Config) -> list[str]:
    """The projects worth offering: those with the target that was named, else those that the verb could work on."""
    deploys = "target" in VERBS[command.verb].takes
    able = [name for name, project in config.projects.items() if project.targets or not deploys]
    having = [name for name in able if find(command.target or "", config.projects[name].targets)]
    return having or able or list(config.projects)


def _target(command: Command, config: Config) -> str:
    names = config.target_names() if command.project is None else list(config.projects[command.project].targets)
    if not names:
        project = command.project or "PROJECT"
        raise Refusal(
            f"{command.project or 'That change'} has no target to deploy to. In onelane.toml, add "
            f'[projects.{project}.targets.production] and under it steps = "your deploy command".'
        )
    if command.target is None and len(names) == 1:
        return names[0]
    if command.target in names:  # projects may spell one target differently, and `land` cannot tell which is meant
        return command.target
    return _pick("target", command.target, dict.fromkeys(names), lambda name: replace(command, target=name))


def _params(command: Command, declared: dict[str, tuple[str, ...] | None]) -> dict[str, str]:
    given = {find(name, declared) or name: value for name, value in command.params.items()}
    for name in given:
        if name not in declared:
            near = nearest(name, declared.keys() - given.keys())
            corrected = {near if key == name and near else key: value for key, value in given.items()}
            raise Refusal(
                f'{command.name} has no parameter "{excerpt(name)}". It takes {one_of(declared) or "none"}.',
                *([offer(replace(command, params=corrected))] if near else []),
            )
    return {name: _value(replace(command, params=given), name, choices) for name, choices in declared.items()}


def _value(command: Command, name: str, choices: tuple[str, ...] | None) -> str:
    typed = command.params.get(name)
    if choices is None:
        if not typed:
            example = line(Command("run", name=command.name))
            raise Refusal(f'{command.name} needs a value for {name}. Write `{example} {name}="…"`.')
        return typed
    if typed is None:
        return choices[0]
    return _pick(name, typed, choices, lambda value: replace(command, params={**command.params, name: value}))


def _pick(kind: str, typed: str | None, names: Collection[str], choose: Callable[[str], Command]) -> str:
    """The name that was typed. Anything else is refused, with an offer of the nearest name."""
    if not names:
        raise Refusal(f"There is no {kind} yet. Add one to onelane.toml, under [{kind}s.NAME].")
    if typed is None:
        raise Refusal(f"Which {kind}: {one_of(names)}?", *(offer(choose(name)) for name in names))
    if found := find(typed, names):
        return found
    fault = f'There is no {kind} "{excerpt(typed)}".'
    if near := nearest(typed, names):
        raise Refusal(f"{fault} Did you mean {near}?", offer(choose(near)))
    # Whoever wrote "staging" or "tomorrow" did not mean production, so it is named and not offered.
    others = f"Choose {one_of(names)}." if len(names) > 1 else f"The only one is {one_of(names)}."
    choices = [choose(name) for name in names]
    verb = VERBS[choices[0].verb]
    others += " A branch or tag goes after `at`." if "ref" in verb.takes else ""
    harmless = typed.lower() in FILLER or verb.reads
    raise Refusal(f"{fault} {others}", *map(offer, choices if harmless else []))
