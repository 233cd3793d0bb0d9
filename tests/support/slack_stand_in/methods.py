"""What each Web API method does. Each takes the workspace and the arguments, and returns its answer."""

import secrets

from tests.support.slack_stand_in import limits
from tests.support.slack_stand_in.messages import APP, BOT, BOT_USER, TEAM, Message, Version
from tests.support.slack_stand_in.workspace import File, Refusal

METHODS = {}  # Name: function, kind of token, scope.


def method(name, scope=None, *, token="xoxb"):
    def register(function):
        METHODS[name] = function, token, scope
        return function

    return register


@method("auth.test")
def auth_test(workspace, args):
    names = {"url": workspace.url, "team": "Acme", "user": workspace.bot_name, "is_enterprise_install": False}
    return names | {"team_id": TEAM, "user_id": BOT_USER, "bot_id": BOT}


@method("apps.connections.open", token="xapp")
def open_connection(workspace, args):
    return {"url": workspace.url.replace("http", "ws") + f"/link?app_id={APP}"}


@method("chat.postMessage", "chat:write")
def post_message(workspace, args):
    channel = args["channel"]
    if channel in workspace.users:
        channel = workspace.open_direct(channel)
    message = workspace.post(workspace.writable(channel), args)
    return {"channel": channel, "ts": message.ts, "message": message.as_json()}


@method("chat.postEphemeral", "chat:write")
def post_ephemeral(workspace, args):
    channel = workspace.writable(args["channel"])
    if args["user"] not in workspace.users:
        raise Refusal("user_not_in_channel")
    return {"message_ts": workspace.post(channel, args, visible_to=args["user"]).ts}


@method("chat.update", "chat:write")
def update(workspace, args):
    channel = workspace.writable(args["channel"])
    message = workspace.posted.get(args["ts"])
    if not message or message.channel != channel or message.visible_to:
        raise Refusal("message_not_found")
    workspace.update(message, args)
    return {"channel": channel, "ts": message.ts, "text": message.text, "message": message.as_json()}


@method("views.publish")
def publish(workspace, args):
    user, view = args["user_id"], args["view"]
    if user not in workspace.users or view["type"] != "home":
        raise Refusal("invalid_arguments")
    workspace.check("", view["blocks"], most=limits.HOME_BLOCKS, error="invalid_arguments")
    version = Version(next(workspace.sequence), None, "V" + user[1:], "", view["blocks"], visible_to=user)
    if user in workspace.homes:
        workspace.homes[user].versions.append(version)
    else:
        workspace.homes[user] = Message(version)
    return {"view": view | {"id": version.ts, "team_id": TEAM}}


@method("users.info", "users:read")
def user_info(workspace, args):
    user = args["user"]
    if not (name := workspace.users.get(user)):
        raise Refusal("user_not_found")
    names = {"name": name.lower(), "real_name": name, "profile": {"display_name": name, "real_name": name}}
    zone = {"tz": workspace.timezones[user]} if user in workspace.timezones else {}
    return {"user": {"id": user, "team_id": TEAM, "deleted": False, "is_bot": user == BOT_USER, **names, **zone}}


@method("conversations.info", "channels:read")
def channel_info(workspace, args):
    channel = args["channel"]
    if channel not in workspace.channels:
        raise Refusal("channel_not_found")
    state = {"is_member": workspace.channels[channel], "is_archived": channel in workspace.archived}
    return {"channel": {"id": channel, "name": channel[2:].lower(), **state}}


@method("conversations.replies")
def replies(workspace, args):
    channel, root = args["channel"], args["ts"]
    if (scope := {"C": "channels", "G": "groups", "D": "im"}[channel[0]] + ":history") not in workspace.scopes:
        raise Refusal("missing_scope", needed=scope)
    own = [each.as_json() | {"channel": each.channel} for each in workspace.posted.values() if not each.visible_to]
    found = [
        each
        for each in sorted(workspace.said + own, key=lambda each: each["ts"])
        if each["channel"] == channel and root in (each["ts"], each.get("thread_ts")) and each["ts"] <= args["latest"]
    ]
    if not found:
        raise Refusal("thread_not_found")
    start = int(args.get("cursor") or 0)
    end = start + min(int(args["limit"]), 15)  # a page may be shorter than was asked for
    return {"messages": found[start:end], "response_metadata": {"next_cursor": str(end) if found[end:] else ""}}


@method("files.info", "files:read")
def file_info(workspace, args):
    if args["file"] not in workspace.shared:
        raise Refusal("file_not_found")
    return {"file": workspace.shared[args["file"]]}


@method("usergroups.users.list", "usergroups:read")
def group_members(workspace, args):
    if args["usergroup"] not in workspace.groups:
        raise Refusal("no_such_subteam")
    return {"users": list(workspace.groups[args["usergroup"]])}


@method("files.getUploadURLExternal", "files:write")
def start_upload(workspace, args):
    if int(args["length"]) < 1:
        raise Refusal("invalid_arguments", breach="an empty file")
    key = "F" + secrets.token_hex(5).upper()
    workspace.uploads[key] = {"name": args["filename"]}
    return {"file_id": key, "upload_url": f"{workspace.url}/upload/{key}"}


@method("upload", token=None)
def upload(workspace, args):
    if args["key"] not in workspace.uploads:
        raise Refusal("file_not_found", status=404)
    workspace.uploads[args["key"]]["content"] = args["content"]
    return {}


@method("files.completeUploadExternal", "files:write")
def complete_upload(workspace, args):
    channel = args.get("channel_id") or args.get("channels")
    if channel:
        workspace.writable(channel)
    thread, comment = args.get("thread_ts"), args.get("initial_comment")
    workspace.check(comment or "", args.get("blocks") or [])
    for file in args["files"]:
        sent = workspace.uploads.pop(file["id"], {})
        if "content" not in sent:
            raise Refusal("file_not_found")
        workspace.files.append(
            File(next(workspace.sequence), sent["name"], sent["content"], channel, thread, file.get("title"), comment)
        )
    if thread:
        workspace.threads.add(thread)
    return {"files": args["files"]}


@method("response_url", token=None)
def respond(workspace, args):
    if not (url := workspace.response_urls.get(args["key"])):
        raise Refusal("invalid_token", status=404)
    if workspace.now() - url.issued_at > limits.RESPONSE_URL_SECONDS:
        raise Refusal("expired_url", status=404, breach="older than 30 minutes")
    if url.uses == limits.RESPONSE_URL_USES:
        raise Refusal("used_url", status=404, breach=f"already used {url.uses} times")
    url.uses += 1
    if url.channel in workspace.archived:
        raise Refusal("channel_is_archived", status=410)
    if url.original and args.get("delete_original"):
        url.original.deleted = True
        if not args.get("text") and not args.get("blocks"):
            return {}
    elif url.original and args.get("replace_original", True):
        workspace.update(url.original, args)
        return {}
    workspace.post(url.channel, args, visible_to=None if args.get("response_type") == "in_channel" else url.user)
    return {}
