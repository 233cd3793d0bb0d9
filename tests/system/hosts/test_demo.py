"""`make demo-hosts`."""

import pytest

from tests.system.hosts import demo


def test_the_demo_shows_a_guest_and_two_hosts_taking_turns(team):
    lines = []
    demo.play(team, lambda text, *_: lines.extend(text.splitlines()))
    turns = [line for line in lines if line.endswith(("begins", "ends"))]
    names = ("migration on ci", "backup on mac", "deploy on web")
    assert turns == [f"{name} {word}" for name in names for word in ("begins", "ends")]
    assert team.server.password not in "\n".join(lines)


def test_the_demo_names_what_it_lacks(monkeypatch):
    monkeypatch.setattr(demo, "INITDB", None)
    with pytest.raises(SystemExit, match="needs PostgreSQL's server programs"):
        demo.main()
