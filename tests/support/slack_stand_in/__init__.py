"""A Slack workspace on loopback: the Web API, Socket Mode, people who type and tap, and things that go wrong.

    with Slack() as slack:                    # or Slack(rate_limits=False), Slack(away=True), Slack(tls=context)
        start_the_bot(env=slack.env)          # SLACK_BOT_TOKEN, SLACK_APP_TOKEN, SLACK_API_URL
        slack.command("deploy site", user="U0BOB")
        slack.tap(slack.message_with("deploy site", "waiting"), "Cancel", user="U0BOB")
        slack.message_with("cancelled")
        assert slack.violations == []

Every method is synchronous and may be called from any thread.

The workspace
    People U0ANN, U0BOB and U0EVE, whose direct conversations are D0ANN, D0BOB and D0EVE. The bot, U0BOT, is in
    C0DEPLOYS and C0SITE, and not in C0OTHER. To change any of it, edit `users` (ID: name), `groups` (S0ONCALL: a list
    of members, at first empty), `channels` (ID: whether the bot is a member) or `scopes` (a set).

People, by default Ann in C0DEPLOYS. Text goes out untouched, so write it as Slack delivers it: a slash command's
as typed, and a message's with `&amp;` and `<url|label>`.
    command(text, user=, channel=)
    mention(text, user=, channel=, thread=), direct(text, user=, thread=)
        Both also take `age=` (seconds late), `retry=True` (a first delivery marked as a retry) and `bot=True`
        (another bot wrote it).
    tap(message, label, user=, value=)      on a message, a Home view, or one of their `versions`
    open_home(user), edit(delivery, text), preview_link(delivery), redeliver(delivery)
    Each waits for a connection and then up to Slack's 3 s for the acknowledgement, and returns a `Delivery`. With
    `wait=False` it is queued, in order, and returns at once; `delivery.wait()` catches up.

Reading
    messages(channel=None)                  what the bot posted, ephemeral or not, less what was deleted
    home(user), files, calls, deliveries, connections (how many), transcript()
    wait_for(predicate, timeout=30), message_with(*fragments, channel=None)     fail with the transcript
    violations                              each broken limit, ping, non-verbatim text, late acknowledgement,
                                            and ephemeral message in a thread without replies
    throttled                               how many 429s the client earned; injected ones do not count
    A `Message` is live and reads as its newest `Version`. A version never changes.

Faults. A method is a Web API name, "response_url", "upload", or None for any.
    fail(method, error, times=1, retry_after=1)     error is 429, 500 or a name such as "edit_window_closed"
    lose_answer(method, times=1)                    the call takes effect, and the connection is cut
    mend()                                          forget the faults that are left
    refresh(), drop_socket(), go_silent()           on the open connections; a new one works
    refresh(only=0)                                 on one of them, counted from the oldest
    go_silent(linger=True), hear_again()            they are counted and take envelopes, until their goodbye is heard
    lingering                                       how many do so; set it to add some. The eleventh is turned away.
    away(), back(), revoke_tokens(), rotate_bot_token(), delete(message), archive(channel)
    skip(seconds)                                   move the clock of the rate limits and of `response_url`

Where Slack's behaviour is unconfirmed, this takes the less convenient reading: a slash command's `response_url` has
no original to replace or delete, and an envelope that nobody acknowledged comes again only through `redeliver`.
"""

from tests.support.slack_stand_in.messages import Message, Version
from tests.support.slack_stand_in.slack import Slack
from tests.support.slack_stand_in.socket_mode import Delivery
from tests.support.slack_stand_in.workspace import Call, File

__all__ = ["Call", "Delivery", "File", "Message", "Slack", "Version"]
