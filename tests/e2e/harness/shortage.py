"""Gives LocalStack, whose launches never fail, groups that are out of spot capacity."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from urllib.parse import parse_qsl
from xml.dom import minidom

from .proxy import Answer, Forward

NO_SPOT = "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity."
FAILS_AFTER = 2


@dataclass
class Resize:
    at: float
    group: str
    desired: int


class Shortage:
    """A handler for `proxy`. It keeps a short group's desired capacity from LocalStack, which would launch it."""

    def __init__(self) -> None:
        self.short: set[str] = set()
        self.resizes: list[Resize] = []

    def tries(self, group: str) -> list[Resize]:
        sizes = [resize for resize in self.resizes if resize.group == group]
        before = [0, *(resize.desired for resize in sizes)]
        return [resize for resize, earlier in zip(sizes, before, strict=False) if resize.desired > earlier]

    def end(self, group: str) -> int:
        """Returns the desired capacity that AWS's next retry would fill."""
        self.short.remove(group)
        return next(resize.desired for resize in reversed(self.resizes) if resize.group == group)

    def handle(self, body: bytes, forward: Forward) -> Answer:
        request = dict(parse_qsl(body.decode()))
        action, group = request.get("Action"), request.get("AutoScalingGroupName", "")
        if action == "SetDesiredCapacity":
            self.resizes.append(Resize(time.time(), group, int(request["DesiredCapacity"])))
            if group in self.short:
                return success(action, "")
        if action == "DescribeScalingActivities" and group in self.short:
            ended = (tried for tried in reversed(self.tries(group)) if tried.at + FAILS_AFTER <= time.time())
            return success(action, f"<Activities>{''.join(map(failed_launch, ended))}</Activities>")
        if action == "DescribeAutoScalingGroups" and self.short:
            return self._with_desired_capacities(forward())
        return forward()

    def _with_desired_capacities(self, answer: Answer) -> Answer:
        desired = {resize.group: resize.desired for resize in self.resizes if resize.group in self.short}
        document = minidom.parseString(answer.body)
        for group in document.getElementsByTagName("member"):
            fields = {child.nodeName: child.firstChild for child in group.childNodes}
            name, capacity = fields.get("AutoScalingGroupName"), fields.get("DesiredCapacity")
            if isinstance(name, minidom.Text) and isinstance(capacity, minidom.Text) and name.data in desired:
                capacity.data = str(desired[name.data])
        return replace(answer, body=document.toxml("utf-8"))


def success(action: str, result: str) -> Answer:
    return Answer(f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>".encode())


def failed_launch(tried: Resize) -> str:
    moment = datetime.fromtimestamp(tried.at + FAILS_AFTER, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    fields = {
        "ActivityId": f"{tried.group}-{tried.at}",
        "AutoScalingGroupName": tried.group,
        "Description": f"Launching a new EC2 instance.  Status Reason: {NO_SPOT}",
        "Cause": "An instance was started in response to a difference between desired and actual capacity.",
        "StartTime": moment,
        "EndTime": moment,
        "StatusCode": "Failed",
        "StatusMessage": NO_SPOT,
    }
    return f"<member>{''.join(f'<{name}>{value}</{name}>' for name, value in fields.items())}</member>"
