"""How soon AWS acts on a new desired capacity, upwards and downwards."""

import re
from collections.abc import Iterator
from datetime import datetime

from ..assumed import GUARD_FOR, MAX_LAG, SHOWS_WITHIN, WRITES_SHOW_WITHIN
from ..group import MAX_SIZE, Group
from ..report import Assumption, CannotCheck, Result, after, in_seconds

# As in src/aws/activities.rs.
FITS_THE_SIZE = "difference between desired and actual capacity"

SHOWS = Assumption("scale-out-shows", f"a launch shows within {SHOWS_WITHIN} s of a raise")
DELAY = Assumption(
    "scale-in-delay", f"AWS leaves a surplus alone for {WRITES_SHOW_WITHIN} s, while we raise the desired capacity"
)
CAUSE = Assumption("scale-in-cause", f'the cause of a scale-in says "{FITS_THE_SIZE}"')
ASSUMPTIONS = (SHOWS, DELAY, CAUSE)

WATCH_FOR = 300


def check(group: Group) -> Iterator[Result]:
    group.create()
    group.resize(MAX_SIZE)
    took = group.timer.until(lambda: group.read().states or group.activities(), GUARD_FOR)
    yield SHOWS.judge(took is not None and took <= SHOWS_WITHIN, f"it showed {after(took, GUARD_FOR)}")

    members = group.await_members(MAX_SIZE)
    # From then no read shows a member as still pending.
    group.timer.wait(MAX_LAG)
    seen = [lower(group, size) for size in reversed(range(MAX_SIZE))]
    group.timer.wait(MAX_LAG)
    causes = [
        activity["Cause"]
        for activity in group.activities()
        if activity.get("Description", "").startswith("Terminating")
        and any(member in activity["Description"] for member in members)
    ]
    # A read that lags makes the delay look longer than it was. AWS's own times do not.
    stated = [delay for delay in map(stated_delay, causes) if delay is not None]
    saw = f"reads showed it after {in_seconds(seen)}" + (f"; the activities say {in_seconds(stated)}" if stated else "")
    yield DELAY.judge(min(seen + stated) >= WRITES_SHOW_WITHIN, saw)

    if not causes:
        raise CannotCheck("no activity tells of the terminations")
    others = [cause for cause in causes if FITS_THE_SIZE not in cause]
    yield CAUSE.judge(not others, (others or causes)[0])


def lower(group: Group, size: int) -> float:
    group.resize(size)
    took = group.timer.until(lambda: len(group.read().in_service()) <= size, WATCH_FOR)
    if took is None:
        raise CannotCheck(f"no member left within {WATCH_FOR} s of a lowering")
    return took


def stated_delay(cause: str) -> float | None:
    """Each sentence of a cause begins with a time: first that of our request, and last that of AWS's choice."""
    times = [datetime.fromisoformat(each) for each in re.findall(r"At (\d{4}-\d\d-\d\dT[\d:.]+Z)", cause)]
    return (times[-1] - times[0]).total_seconds() if len(times) > 1 and "user request" in cause else None
