"""The publisher, with a sender that takes everything."""

import asyncio
import threading
from functools import partial
from types import SimpleNamespace

from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.reply import Reply
from onelane.bot.slack.publisher import Publisher
from onelane.bot.topics import announce
from onelane.jobs.config.schema import Config
from tests.support.processes import wait_for


def publish(world, send, leads=lambda: True, meanwhile=None, config=None):
    """Run a publisher until `meanwhile` returns, or else until nothing is pending."""

    async def run():
        live = SimpleNamespace(config=config or Config(home=world.home))
        running = asyncio.create_task(Publisher(world.store, SimpleNamespace(send=send), live, leads).run())
        await asyncio.to_thread(meanwhile or partial(wait_for, lambda: not world.store.messages.pending()))
        running.cancel()

    asyncio.run(run())


def test_a_message_settles_although_a_former_leaders_late_write_undid_that(world, monkeypatch):
    store, save_sent, saved, posts = world.store, world.store.messages.save_sent, [], []

    def save_and_be_overtaken_once(message):
        save_sent(message)
        if not saved:
            save_sent(replace(message, settled=False))
        saved.append(message)

    async def send(message, _):
        posts.extend([] if message.ts else [message])
        return replace(message, ts="1.0")

    monkeypatch.setattr(store.messages, "save_sent", save_and_be_overtaken_once)
    announce(store, "news", Reply("News."), "C0DEPLOYS")

    publish(world, send, meanwhile=lambda: wait_for(lambda: not store.messages.pending(), 15))

    assert len(posts) == 1


def test_a_leader_that_cannot_record_posts_few_messages_for_the_next_to_repeat(world, monkeypatch):
    store, save_sent, posts, drawn, leads = world.store, world.store.messages.save_sent, [], [], [True]
    store_answers, draw = threading.Event(), Publisher._draw

    async def send(message, _):
        posts.append(message)
        return replace(message, ts="1.0")

    def lose_the_lead():
        wait_for(lambda: len(drawn) == 25 and len(posts) >= 16, 15)
        leads[0] = False
        store_answers.set()
        wait_for(lambda: len(store.messages.pending()) <= 25 - len(posts), 15)

    for number in range(25):
        announce(store, f"news {number}", Reply("News."), f"C{number:08}")
    monkeypatch.setattr(store, "host", "mac")
    monkeypatch.setattr(store.messages, "save_sent", lambda message: store_answers.wait(30) and save_sent(message))
    monkeypatch.setattr(Publisher, "_draw", lambda self, message: drawn.append(message) or draw(self, message))

    publish(world, send, lambda: leads[0], lose_the_lead)

    assert len(posts) == 16


def test_a_timed_jobs_card_shows_a_freeze_that_was_set_while_its_first_post_was_on_its_way(world, site):
    site.configure(site.target())
    assert world.run_job("deploy site in 1 hour").state == "deferred"
    shown = []

    async def send(message, reply):
        if message.job and not message.ts:
            await asyncio.to_thread(world.output, "freeze site: an incident")
        shown.extend([repr(reply)] if message.job else [])
        return replace(message, ts="1.0")

    publish(world, send, config=load(world.home))

    assert ["an incident" in card for card in shown] == [False, True]
