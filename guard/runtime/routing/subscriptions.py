"""Which handler takes which topic, and what the guard's own topics are called."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from guard.api import names
from guard.api.errors import ConfigError
from guard.api.options import Breaker, DeadLetters, Limits, checked
from guard.handling.handler import SHARED, Handler
from guard.policy.retry.retries import tiers

INHERITED = ("breaker", "budget")
"""The guard's defaults that a downstream with no handler takes. A rate or a health check is about
one dependency, so it does not spread to another."""


@dataclass(frozen=True)
class Naming:
    group: str
    dead_letters: DeadLetters
    retry_template: str

    def retry_topic(self, topic: str, tier: int) -> str:
        return names.retry_topic(self.retry_template, self.group, topic, tier)

    def retry_topics(self, topic: str, handler: Handler) -> list[str]:
        """Those that the handler's policy writes to, by tier."""
        return [self.retry_topic(topic, n + 1) for n in range(len(tiers(handler.retry)))]

    def dead_letter_topic(self, topic: str) -> str:
        def name(origin: str) -> str:
            return names.dead_letter_topic(self.dead_letters.topic, self.group, origin)

        return checked("dead_letters.topic", name, topic)

    def own_topics(self, topics: Collection[str]) -> set[str]:
        """Those of `topics` that are named like a retry topic or a DLT, of any group."""
        dead = self.dead_letters.topic
        templates = [self.retry_template, *([] if callable(dead) else [dead])]
        patterns = [names.matching(template) for template in templates]
        own = {topic for topic in topics if any(p.fullmatch(topic) for p in patterns)}
        return own | {self.dead_letter_topic(topic) for topic in topics if topic not in own}


@dataclass(frozen=True)
class Subscriptions:
    topics: Mapping[str, Handler] = field(default_factory=dict)
    patterns: Mapping[re.Pattern[str], Handler] = field(default_factory=dict)
    speed: float = 1
    declared: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The options of each `guard.downstream(...)`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def adding(
        self, wanted: Iterable[str | re.Pattern[str]], handler: Handler, naming: Naming
    ) -> "Subscriptions":
        topics, patterns = dict(self.topics), dict(self.patterns)
        for source in wanted:
            if isinstance(source, re.Pattern):
                other = patterns.setdefault(source, handler)
            else:
                other = topics.setdefault(checked("topic", names.topic_name, source), handler)
            if other is not handler:
                raise ConfigError(
                    f"{source} has two handlers, {other.name} and {handler.name}: "
                    "call both from one, or give the second a Guard with another group"
                )
        result = replace(self, topics=topics, patterns=patterns)
        for topic, each in topics.items():
            result.shared_options(each.downstream(topic), each)
            for copy in (naming.dead_letter_topic(topic), *naming.retry_topics(topic, each)):
                if copy in topics:
                    raise ConfigError(
                        f"{copy} has a handler, and also takes the failed records of {topic}: "
                        "read it with a Guard of its own that has another dead_letters topic"
                    )
        return result

    def declaring(self, name: str, options: Mapping[str, Any]) -> "Subscriptions":
        """With no options it only refers to the downstream, whichever module is imported first."""
        before = self.declared.get(name, {})
        differing = [o for o in SHARED if before.get(o) != options.get(o)]
        if before and options and differing:
            raise ConfigError(
                f"the downstream {name!r} is declared twice, with different "
                f"{' and '.join(differing)}: declare it once, and import it"
            )
        result = replace(self, declared={**self.declared, name: options or before})
        result.shared_options(name)
        return result

    def hurried(self, speed: float) -> "Subscriptions":
        """The same, with delays and patience that pass `speed` times as fast."""
        if speed == 1:
            return self
        return replace(
            self,
            topics={topic: each.hurried(speed) for topic, each in self.topics.items()},
            patterns={pattern: each.hurried(speed) for pattern, each in self.patterns.items()},
            speed=speed,
        )

    def resolve(self, existing: Collection[str], naming: Naming) -> dict[str, Handler]:
        """Each topic's handler. A pattern matches from the start of a name, as in aiokafka."""
        matched: dict[str, Handler] = {}
        for pattern, handler in self.patterns.items():
            for topic in existing:
                if pattern.match(topic) and not topic.startswith("__"):
                    matched.setdefault(topic, handler)
        own = naming.own_topics([*matched, *self.topics]) if matched else set()
        return {**{t: handler for t, handler in matched.items() if t not in own}, **self.topics}

    def shared_options(self, downstream: str, *handlers: Handler) -> dict[str, Any]:
        """What its declaration and handlers say of it. One may leave an option to the others."""
        found = [h for topic, h in self.topics.items() if h.downstream(topic) == downstream]
        found += [h for h in self.patterns.values() if h.options.get("downstream") == downstream]
        declared = self.declared.get(downstream, {})
        stated = {option: ("guard.downstream()", value) for option, value in declared.items()}
        for handler in (*handlers, *found):
            for option, value in handler.shared.items():
                other, its = stated.setdefault(option, (handler.name, value))
                if its != value and not (option in declared and option not in handler.own):
                    raise ConfigError(
                        f"{other} and {handler.name} share the downstream {downstream!r} "
                        f"but disagree on {option}: make it the same, or name another downstream"
                    )
        options = {option: self.defaults[option] for option in INHERITED if option in self.defaults}
        options |= {option: value for option, (_, value) in stated.items()}
        Limits(**{o: options[o] for o in ("concurrency", "min_concurrency") if o in options})
        breaker = options.get("breaker", Breaker())
        return options | {"breaker": replace(breaker, patience=breaker.patience / self.speed)}
