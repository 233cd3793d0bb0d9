"""What the log says of an error."""

import pytest

from onelane.jobs.errors import LogOnce, StoreError


@pytest.mark.parametrize(("other", "fault"), [(StoreError("So it is."), False), (KeyError(), True)])
def test_an_outage_inside_a_task_group_is_not_called_a_fault_in_onelane(caplog, other, fault):
    LogOnce().exception("Files must wait.", ExceptionGroup("", [StoreError("The database is away."), other]))
    assert ("fault in onelane" in caplog.text, bool(caplog.records[0].exc_info)) == (fault, fault)
    assert fault or "Files must wait. The database is away." in caplog.text
