"""Plain data: what is asked, planned and stored. All but the events can be imported from here."""

from onelane.jobs.model.access import *  # noqa: F403
from onelane.jobs.model.barriers import *  # noqa: F403
from onelane.jobs.model.ci import *  # noqa: F403
from onelane.jobs.model.command import *  # noqa: F403
from onelane.jobs.model.forge import *  # noqa: F403
from onelane.jobs.model.host import *  # noqa: F403
from onelane.jobs.model.job import *  # noqa: F403
from onelane.jobs.model.on_push import *  # noqa: F403
from onelane.jobs.model.records import *  # noqa: F403
from onelane.jobs.model.sources import *  # noqa: F403
from onelane.jobs.model.steps import *  # noqa: F403
