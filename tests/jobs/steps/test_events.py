"""What steps record is stored whatever it holds, and put into words only when it is shown."""

import shutil
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import replace

from onelane.bot.views.events import notes, outcome
from onelane.jobs.model import Progress
from onelane.jobs.model.events import Names, Note, NoteKind
from tests.support import stored


@pytest.fixture
def old_job(world):
    """A `ship` that 0.1.0 stored."""
    shutil.copy(Path(stored.__file__).with_name("version-1.db"), world.home / "onelane.db")
    return world.store.jobs[1]


def test_an_outcome_that_the_last_release_stored_reads_as_it_did(old_job):
    assert outcome(old_job) == f"pushed and deployed {old_job.progress.commit[:7]} to production."


def test_every_kind_of_note_survives_masking_and_has_a_sentence_of_its_own(old_job):
    events = [Note(kind, Names.of(["a.txt"]), "/site", "refs/kept") for kind in get_args(NoteKind)]

    shown = notes(replace(old_job, progress=Progress(events=events).masked(str.upper)))

    assert len(shown) == len(events)
    assert not [note for note in shown if "a.txt" in note or "/site" in note]


def test_a_commit_that_a_later_pull_rebases_is_named_by_its_new_id(world, site):
    site.configure('[tasks.tidy]\nproject = "site"\nsteps = [{ do = "commit" }, { do = "pull" }]')
    site.colleague().commit({"theirs": "1\n"}, push=True)
    site.write("ours", "1\n")

    assert outcome(world.succeeds("run tidy")) == f"committed {site.head[:7]}, pulled 1 commit."


def test_a_question_can_name_a_file_that_is_not_utf_8(world, site):
    site.configure('[tasks.save]\nproject = "site"\nconfirm = true\nsteps = [{ do = "commit" }]')
    site.write("caf\udce9.txt", "new\n")
    slack = world.serve(rate_limits=False)

    slack.command("run save")

    assert world.wait_for_job(1, "asking").question.details == ("The folder has uncommitted work in caf?.txt.",)
