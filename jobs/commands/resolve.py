"""Look up a command's names in the configuration: spell them, infer what is certain, and ask for the rest."""

from collections.abc import Callable, Collection
from functools import partial

from msgspec.structs import replace

from onelane.jobs.commands.format import line, offer
from onelane.jobs.commands.suggest import FILLER, verb_meant
from onelane.jobs.commands.verbs import TERMINAL_ONLY, VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command, Refusal
from onelane.jobs.text import excerpt, find, nearest, one_of


def resolve(command: Command, config: Config, here: str | None) -> Command:
    """The complete command, or a Refusal whose offers each differ from the draft in the one doubtful name."""
    verb = VERBS[command.verb]
    takes = verb.takes
    if "commit" in takes and not command.ref:
        raise Refusal(f"Which commit? Write `{verb.usage}`, with at least seven characters of its ID.")
    if "pr" in takes and "ref" not in takes and not command.pr:
        raise Refusal(f"Which pull request? Write `{verb.usage}`, or paste its link.")
    if "verb" in takes and command.name and command.name not in VERBS:
        raise _no_such_verb(command, command.name)
    if "project" in takes and (command.project is not None or command.target or not verb.optional):
        command = replace(command, project=_project(command, config, here))
    if "source" in takes:
        command = _promotion(command, config)
    elif "target" in takes and (command.target is not None or (command.project and not verb.optional_target)):
        command = _with_targets(command, config)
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
        known = [*config.projects, *config.tasks, *config.keeps, *config.owners.get("locks", ())]
        return replace(command, name=find(command.name, known) or command.name)
    return command


def _no_such_verb(command: Command, word: str) -> Refusal:
    overview = offer(replace(command, name=None))
    if word in TERMINAL_ONLY:
        return Refusal(f"`{word}` works only in a terminal, where `onelane {word} --help` explains it.", overview)
    fault = f'There is no command "{excerpt(word)}".'
    if meant := verb_meant(word):
        return Refusal(f"{fault} Did you mean `{meant}`?", offer(replace(command, name=meant)))
    return Refusal(f"{fault} `{command.verb}` lists them all.", overview)


def _project(command: Command, config: Config, here: str | None) -> str:
    """The project that the line names, or else the one that its target, its channel or its folder does."""

    def choose(name: str) -> Command:
        return (
            replace(command, project=name) if name in config.projects else replace(command, project=None, target=name)
        )

    verb, named = VERBS[command.verb], command.target or command.source or ""
    if command.project is not None:
        if verb.optional_target and not named and not find(command.project, config.target_names()):
            names = dict.fromkeys([*config.projects, *config.target_names()])
            return _pick("project or target" if names else "project", command.project, names, choose)
        return _pick("project", command.project, config.projects, choose)
    owners = [name for name, project in config.projects.items() if find(named, project.targets)]
    if here and owners and here not in owners and not verb.reads:
        fault = f"This is the place of {here}, which has no target {named}. Did you mean {one_of(owners)}?"
        raise Refusal(fault, *(offer(choose(name)) for name in owners))
    implied = here if here in owners or not owners else owners[0] if len(owners) == 1 else None
    # `ship "api"` in the channel of site is more likely a slip than a commit message.
    message = command.text if command.text and "message" in verb.takes else ""
    if implied and find(message.partition(":")[0], config.projects) in (None, implied):
        return implied
    deploys = "target" in verb.takes and not verb.optional_target
    able = [name for name, project in config.projects.items() if project.targets or not deploys]
    return _pick("project", None, owners or able or config.projects, choose)


def _target_names(command: Command, config: Config) -> list[str]:
    names = config.target_names() if command.project is None else list(config.projects[command.project].targets)
    if not names:
        project = command.project or "PROJECT"
        raise Refusal(
            f"{command.project or 'That change'} has no target to deploy to. In onelane.toml, add "
            f'[projects.{project}.targets.production] and under it steps = "your deploy command".'
        )
    return list(dict.fromkeys(names))


def _with_targets(command: Command, config: Config) -> Command:
    names = _target_names(command, config)
    if command.target is None and len(names) == 1:
        return replace(command, target=names[0])
    targets: list[str | None] = [command.target, *command.also]

    def having(index: int, name: str) -> Command:
        chosen = [name if place == index else each or "" for place, each in enumerate(targets)]
        return replace(command, target=chosen[0], also=tuple(chosen[1:]))

    for index, typed in enumerate(targets):
        # Projects may spell one target differently, and `land` cannot tell which is meant.
        name = typed if typed and typed in names else _pick("target", typed, names, partial(having, index))
        if name in targets[:index]:
            raise Refusal(f"{name} is named twice. Name it once.")
        command, targets[index] = having(index, name), name
    return command


def _promotion(command: Command, config: Config) -> Command:
    """Fill in the source and the target. Either follows from the other if `after` ties them."""
    names, targets = _target_names(command, config), config.projects[command.project or ""].targets
    if len(names) == 1:
        raise Refusal(f"{command.project} has only the target {names[0]}, and a promotion needs two.")
    if command.source is not None:
        source = _pick("target", command.source, names, lambda name: replace(command, source=name))
        command = replace(command, source=source)
    if command.target is None:
        following = [name for name in names if targets[name].after and command.source in (None, targets[name].after)]
        if not following and command.source and targets[command.source].after:
            meant = replace(command, source=targets[command.source].after, target=command.source)
            raise Refusal(f"No target comes after {command.source}. Did you mean to promote to it?", offer(meant))
        choices = following or [name for name in names if name != command.source]
        only = following[0] if len(following) == 1 else None
        command = replace(command, target=_pick("target", only, choices, lambda name: replace(command, target=name)))
    command = _with_targets(command, config)
    sources = {command.source} if command.source else {targets[name].after for name in command.targets}
    if len(sources) > 1 or not (chosen := sources.pop()):
        others = [name for name in names if name not in command.targets]
        question = f"Promote from which target? Write `{VERBS[command.verb].usage}`."
        raise Refusal(question, *(offer(replace(command, source=name)) for name in others))
    if chosen in command.targets:
        raise Refusal(f"That would promote {chosen} to itself. Name another target.")
    return replace(command, source=chosen)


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
