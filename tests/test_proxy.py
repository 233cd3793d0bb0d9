import socket


def test_no_proxy_keeps_slacks_traffic_away_from_the_proxy(world):
    world.configure("")
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # it never listens, so whatever goes through it fails
        slack = world.serve(env={"HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}", "NO_PROXY": "127.0.0.1"})

        slack.command("whoami")

        assert slack.message_with("U0ANN").visible_to == "U0ANN"
