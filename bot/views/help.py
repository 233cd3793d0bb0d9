"""`help`, `whoami`, and what is said in place of any answer to someone who is not obeyed."""

from onelane.bot.reply import BAD_COMMAND, Footnote, Heading, Output, Part, Reply, Text, buttons
from onelane.jobs.commands import VERBS
from onelane.jobs.commands.verbs import OPTIONS, Verb
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command, Offer, Person

_WITH_BUTTONS = 6
_TASK_BUTTONS = 10


def answer(verb: str | None, config: Config) -> Reply:
    """Explain one command, or list them all."""
    return _explanation(VERBS[verb]) if verb else _overview(config)


def _overview(config: Config) -> Reply:
    parts: list[Part] = []
    for name, project in list(config.projects.items())[:_WITH_BUTTONS]:
        verbs = ["diff", "sync", *(["ship", "deploy"] if project.targets else [])]
        verbs += ["changes"] if project.agent else []
        parts.append(Heading(name))
        parts += [Text(f"Deploys to {', '.join(project.targets)}.")] if project.targets else []
        parts += buttons(*(Offer.to(verb, name) for verb in verbs))
    if rest := list(config.projects)[_WITH_BUTTONS:]:
        parts += [Heading("Other projects"), *_listed(rest)]
    if tasks := list(config.tasks):
        parts += [Heading("Tasks"), *_listed(tasks)]
        parts += buttons(*(Offer(f"Run {name}", Command("run", name=name)) for name in tasks[:_TASK_BUTTONS]))
    parts += [Heading("Commands"), *(Text(f"`{verb.usage}`  {verb.summary}") for verb in VERBS.values())]
    parts.append(Footnote("`help deploy` explains one command. A word that does not fit runs nothing."))
    data = {"projects": list(config.projects), "tasks": list(config.tasks), "commands": list(VERBS)}
    return Reply("onelane runs your commits and deploys one at a time, in order.", tuple(parts), data=data)


def _explanation(verb: Verb) -> Reply:
    typed = [name for name in verb.all_options if name != "reentrant"]  # that one is for programs
    options = {f"--{name} {OPTIONS[name].value}".strip(): OPTIONS[name].help for name in typed}
    examples = [f"{verb.name} {rest}".rstrip() for rest in verb.examples]
    parts: list[Part] = [Text(verb.details)] if verb.details else []
    parts += [Heading("Examples"), Output("\n".join(examples))]
    parts += [Heading("Options"), *(Text(f"`{name}`  {text}") for name, text in options.items())] if options else []
    parts += buttons(Offer("All commands", Command("help")))
    data = {"usage": verb.usage, "summary": verb.summary, "details": verb.details, "options": options}
    return Reply(f"`{verb.usage}`  {verb.summary}", tuple(parts), data=data | {"examples": examples})


def _listed(names: list[str]) -> list[Text]:
    return [Text(", ".join(names[start : start + 10])) for start in range(0, len(names), 10)]


def whoami(person: Person) -> Reply:
    if person.role == "terminal":
        headline = f"You are {person.name}, at a terminal. Freezes and `approvers` bind you, and `users` does not."
    elif person.role == "agent":
        headline = f"You are {person.name}, an agent. You may start jobs, and people answer their questions in Slack."
    else:
        headline = f"You are {person.name}, and your ID is {person.id}."
    return Reply(headline, data={"id": person.id, "name": person.name})


def out_of_order(fault: str) -> Reply:
    """The answer to every command while onelane.toml does not load, since the edit may have meant to remove someone."""
    headline = "⚠️ onelane.toml does not load, so no command from Slack is obeyed until it is corrected."
    return Reply(headline, (Text(fault), Footnote("Jobs and schedules go on as they were.")), code=BAD_COMMAND)


def stranger(user: str) -> Reply:
    """All that someone who is not listed ever learns."""
    headline = f"onelane does not take commands from you yet. Ask its owner to add your ID, {user}, to slack.users."
    return Reply(headline, code=BAD_COMMAND)
