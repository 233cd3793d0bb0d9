"""`pause` and `resume`."""

import time

from msgspec.structs import replace

from onelane.bot.handlers.request import Request, public_answer
from onelane.bot.reply import Reply, buttons
from onelane.bot.topics import StaticReply, Topic
from onelane.jobs.commands import parse
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Offer
from onelane.jobs.model.records import ScheduleState
from onelane.jobs.store import Store


def pause(command: Command, request: Request, config: Config, store: Store, *, paused: bool = True) -> Topic:
    name = command.name or ""
    state = store.schedules.get(name) or ScheduleState(name=name, timing="", slot=0)
    if state.paused == paused:
        return StaticReply(Reply(f"{name} is {'already' if paused else 'not'} paused."))
    store.schedules.put(replace(state, paused=paused, slot=max(state.slot, time.time())))
    undo = buttons(Offer("Resume", Command("resume", name=name))) if paused else ()
    reply = Reply(f"{request.person.name} {'paused' if paused else 'resumed'} the schedule {name}.", undo)
    return public_answer(reply, parse(config.schedules[name].command, config).project, request, config, store)


def resume(command: Command, request: Request, config: Config, store: Store) -> Topic:
    return pause(command, request, config, store, paused=False)
