"""No text of a commit, whatever has happened to it, makes an owner skip an unfinished record."""

import base64
import itertools
import random
import re
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard import Retry
from guard.policy.partitions.records import Job, Partition
from guard.runtime.clock import SystemClock
from guard.runtime.consume.checkpoint import Checkpoint, continue_from
from guard.runtime.ports import Commit, Start
from guard.wire.handover import Address, Fence, Handover, read, write
from guard.wire.message import Message

HERE = Address("shop", "orders", 0)
ELSEWHERE = [HERE._replace(group="mail"), HERE._replace(topic="order"), HERE._replace(partition=1)]


@st.composite
def handovers(draw):
    offset = draw(st.integers(0, 2**62))
    *unfinished, end = sorted(draw(st.sets(st.integers(offset, offset + 50_000), min_size=2)))
    strikes = draw(st.dictionaries(st.sampled_from(unfinished), st.integers(1, 4)))
    count = st.integers(0, 99)
    newest = draw(st.integers(-1, 2**62))
    crashes = draw(count), strikes, draw(count), draw(count)
    fence = Fence(draw(count), draw(st.integers(0, 2**62)))
    attempts = draw(st.dictionaries(st.sampled_from(unfinished), st.tuples(count, count)))
    return Handover(offset, end, unfinished, newest, *crashes, fence=fence, attempts=attempts)


def signed(body):
    covered = f"shop\norders\n0\n{body}".encode()
    return f"{body}:{zlib.crc32(covered):08x}"


def packed(json):
    return base64.b64encode(zlib.compress(json)).decode()


@given(handovers())
def test_it_is_read_as_written_but_only_at_its_own_place(handover):
    text, offset = write(handover, HERE, 4096), handover.offset
    assert text.isascii() and read(text, HERE, offset) == handover
    assert read(text, HERE, offset + 1) == Handover(offset + 1)
    for address in ELSEWHERE:
        assert read(text, address, offset) == Handover(offset)


@settings(max_examples=25)
@given(handovers(), st.characters())
def test_a_text_that_is_cut_or_changed_anywhere_says_nothing(handover, character):
    text, offset = write(handover, HERE, 4096), handover.offset
    for at in range(len(text)):
        changed = text[:at] + character + text[at + 1 :]
        for damaged in {text[:at], text[at:], text[:at] + text[at + 1 :], changed} - {text}:
            assert read(damaged, HERE, offset) == Handover(offset)


@given(st.text() | st.text().map("guard:1:7:1:{}:0123abcd".format))
def test_a_foreign_text_says_nothing(text):
    assert read(text, HERE, 7) == Handover(7)


@pytest.mark.parametrize(
    "body",
    [
        "guard:2:7:1:" + packed(b'{"steps":[0,9]}'),
        "guard:1:7:1:AAA",
        "guard:1:7:1:AAAA",
        "guard:1:7:1:" + packed(b'{"steps":[5,-3,9]}'),
        "guard:1:7:1:" + packed(b"[" * 10_000),
        "guard:1:7:1:" + packed(b'{"steps":[' + b"1," * 10**6 + b"9]}"),
    ],
    ids=["later version", "no base64", "no zlib", "backwards", "no JSON", "too large"],
)
def test_nor_does_a_wrong_one_with_the_right_checksum(body):
    assert read(signed(body), HERE, 7) == Handover(7)


def test_the_examples_in_the_docs_are_what_version_1_means():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    plain, detailed = re.findall(r"^guard:1:\S+$", page, re.MULTILINE)
    assert write(Handover(1042, crashes=1), HERE, 4096) == plain == signed("guard:1:1042:1:")
    expected = Handover(1042, 4100, [1042, 1050], 1772357400120, 3, {1050: 1})
    assert read(detailed, HERE, 1042) == expected


@given(handovers(), st.integers(0, 300))
def test_what_does_not_fit_is_left_out_from_the_end(handover, longest):
    text = write(handover, HERE, longest)
    told = read(text, HERE, handover.offset)
    assert len(text) <= longest and told.end <= handover.end
    assert told.unfinished == [offset for offset in handover.unfinished if offset < told.end]
    assert told.strikes.items() <= handover.strikes.items()


@pytest.mark.parametrize("among", [2_500, 20_000, 50_000])
def test_a_full_buffer_of_held_records_fits_however_they_are_scattered(among):
    held = sorted(random.Random(among).sample(range(10**9, 10**9 + among), 2_250))
    handover = Handover(held[0], held[-1] + 9, held, 1772357400120, 1)
    assert read(write(handover, HERE, 4096), HERE, held[0]) == handover


def test_a_run_of_held_records_that_thins_out_unsays_nothing():
    least = Handover(0, 20_001, list(range(20_000)))
    held = sorted(random.Random(0).sample(range(7, 20_000), 10_000))
    told = read(write(Handover(held[0], 30_000, held), HERE, 400, least), HERE, held[0])
    assert told.has_finished(20_000) and not any(map(told.has_finished, held))


class Story:
    """A log with gaps, the commits of its owners, and all that can happen between two of them."""

    def __init__(self, rng):
        self.rng, self.log, self.finished = rng, [], set()
        self.commits = [Commit(0)]
        self.time = itertools.count(1000, 10)
        self.previous, self.end = None, 0

    def produce(self):
        for _ in range(self.rng.randrange(60)):
            self.end += self.rng.choice([0, 0, 0, 0, 2])
            timestamp = next(self.time) - self.rng.randrange(10)
            self.log.append(Message("orders", 0, self.end, timestamp, None, b"", ()))
            self.end += 1

    def own(self):
        """Returns the records that it has skipped."""
        rng, (offset, text) = self.rng, self.commits[-1]
        partition = Partition("orders", "orders", 0, offset, Retry(), "none")
        checkpoint = Checkpoint(
            HERE, Start(offset, offset, text), partition, partition, SystemClock()
        )
        if self.previous and rng.random() < 0.5:
            continue_from({checkpoint: self.previous})
        unread, skipped = [record for record in self.log if record.offset >= offset], []
        for _ in range(rng.randrange(8)):
            count = rng.randrange(30)
            polled, unread = unread[:count], unread[count:]
            if polled:
                to_do = checkpoint.still_to_do(polled)
                skipped += [record for record in polled if record not in to_do]
                partition.accept([Job(record, record.offset) for record in to_do])
                partition.position = polled[-1].offset + 1
            for job in list(partition.unfinished.values()):
                if rng.random() < 0.4:
                    self.finished.add(partition.unfinished.pop(job.offset).record)
            if rng.random() < 0.7:
                checkpoint.was_stored(draft := checkpoint.draft(rng.choice([4096, 4096, 100, 5])))
                self.commits.append(draft.commit)
        self.previous = checkpoint.confirmed(), checkpoint.progress.finished()
        return skipped

    def meddle(self):
        """Returns whether the next owner must skip nothing at all."""
        rng, (offset, text) = self.rng, self.commits[-1]
        match rng.randrange(12):
            case 0:  # An older text, under the latest offset.
                self.commits.append(Commit(offset, rng.choice(self.commits).metadata))
            case 1:  # A commit that had timed out arrives late.
                self.commits.append(rng.choice([c for c in self.commits if c.offset <= offset]))
            case 2:
                self.commits.append(Commit(offset, text[: rng.randrange(len(text) or 1)]))
                return True
            case 3 if offset:  # A reset, by a tool that keeps the text or by one that drops it.
                self.commits = [Commit(rng.randrange(offset), rng.choice([text, ""]))]
                return True
            case 4:  # The log loses its end, and other records get those offsets.
                cut = max(commit.offset for commit in self.commits) + rng.randrange(40)
                self.log = [record for record in self.log if record.offset < cut]
                self.end = min(self.end, cut)
            case 5:  # Compaction.
                self.log = [r for r in self.log[:-1] if rng.random() < 0.8] + self.log[-1:]
        return False


def test_no_history_makes_an_owner_skip_an_unfinished_record():
    skips = 0
    for seed in range(200):
        story, must_read_all = Story(random.Random(seed)), True
        for _ in range(12):
            story.produce()
            commits = len(story.commits)
            skipped = story.own()
            assert set(skipped) <= story.finished and not (must_read_all and skipped), seed
            if len(story.commits) > commits:
                passed = {r for r in story.log if r.offset < story.commits[-1].offset}
                assert passed <= story.finished, seed
            skips += len(skipped)
            must_read_all = story.meddle()
    assert skips > 3_000
