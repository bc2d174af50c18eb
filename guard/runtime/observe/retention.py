"""How near Kafka is to deleting a record that is not finished."""

import contextlib
from collections.abc import Callable, Iterator

from guard.api.errors import StartupError
from guard.api.status import Margin
from guard.runtime.clock import sleep
from guard.runtime.consume.feed import Feed
from guard.runtime.consume.reader import Reader
from guard.runtime.observe.waits import time_of
from guard.runtime.world import World

READ_EVERY = 60.0


async def keep_reading(readers: Callable[[], list[Reader]], world: World) -> None:
    """So that an alert ends soon after an operator has extended a retention."""
    while True:
        targets = {name: each for reader in readers() for name, each in reader.targets.items()}
        with contextlib.suppress(StartupError):
            for name, found in (await world.broker.retentions(targets) if targets else {}).items():
                targets[name].route.retentions[targets[name].tier] = found
        await sleep(world.clock, READ_EVERY, routine=True)


def margins(feed: Feed, written: float, wall: float) -> Iterator[Margin]:
    """By a log's own settings. `written` is when its first unfinished record came into it."""
    route, tier, topic = feed.target.route, feed.target.tier, feed.checkpoint.address.topic
    if (retention := route.retentions.get(tier)) is None:
        return
    if (seconds := retention.seconds) is not None and written >= 0:
        # A retry is meant to wait for its delay, so only the rest of the retention is a margin.
        delay = route.needs.longest_wait if tier and route.needs.longest_wait < seconds else 0
        used = round(max(0, wall - written - delay) / max(seconds - delay, 1), 4)
        yield Margin(
            topic=topic, setting="retention.ms", used=used, ends=time_of(written + seconds)
        )
    if retention.bytes is not None and feed.stored_size:
        # Kafka keeps at least the newest so many bytes. Asking for sizes needs a cluster's ACL.
        size, rates = feed.lag * feed.stored_size, feed.traffic.rates
        room, growth = retention.bytes - size, rates[0] * feed.stored_size if rates else 0
        ends = time_of(wall + max(0, room) / max(growth, 1)) if room <= 0 or growth >= 1 else None
        used = round(size / max(retention.bytes, 1), 4)
        yield Margin(topic=topic, setting="retention.bytes", used=used, ends=ends)
