"""The values that fill the placeholders of a template, such as `$status`."""

import re
from datetime import datetime, timedelta
from random import Random

from resultql.cli.demo.history import AREAS, ERRORS, REGIONS, VERBS, jobs
from resultql.storage.record import Row

STATES = {"FAILURE": 9, "SUCCESS": 6, "PENDING": 1, "STARTED": 1, "RETRY": 2, "REVOKED": 1}
JOBS = jobs(50)


class Parameters:
    """Each method draws a value for the placeholder of its name.

    `samples` are rows from all over the data, and `now` is where the data ends.
    """

    def __init__(self, random: Random, samples: list[Row], now: datetime) -> None:
        self._random, self._samples, self._now = random, samples, now

    def fill(self, template: str) -> str:
        """Each occurrence of a placeholder gets a value of its own."""
        return re.sub(r"\$(\w+)", lambda found: _source(getattr(self, found[1])()), template)

    def _sampled(self, field: str) -> str:
        """A value that occurs, and the more likely the more often it does."""
        while (value := self._random.choice(self._samples)[field]) is None:
            pass
        return str(value)

    # Tags

    def status(self) -> str:
        return self._random.choices([*STATES], [*STATES.values()])[0]

    def statuses(self) -> list[str]:
        return self._random.sample([*STATES], self._random.randint(2, 3))

    def name(self) -> str:
        """People ask about busy tasks more often, but about rare ones too."""
        return self._random.choice((self._sampled("task_name"), self._random.choice(JOBS).name))

    def names(self) -> list[str]:
        return [self.name() for _ in range(self._random.randint(2, 6))]

    def area(self) -> str:
        return self._random.choice(AREAS)[0] + "."

    def verb(self) -> str:
        return self._random.choice(VERBS)

    def subject(self) -> str:
        return self._random.choice(AREAS)[2]

    def name_regex(self) -> str:
        return rf"\.({self.verb()}|{self.verb()})_"

    def schedule(self) -> str:
        return self._random.choice([job.periodic for job in JOBS if job.periodic])

    def worker(self) -> str:
        return self._sampled("worker")

    def workers(self) -> list[str]:
        return [self.worker() for _ in range(self._random.randint(2, 4))]

    # Ids and text

    def id(self) -> str:
        return self._sampled("task_id")

    def ids(self) -> list[str]:
        return [self.id() for _ in range(self._random.choice((3, 10, 50, 200)))]

    def id_prefix(self) -> str:
        return self.id()[: self._random.randint(4, 8)]

    def args(self) -> str:
        return self._sampled("task_args")

    def item(self) -> str:
        """The number of an order or the like, which occurs in arguments and in results."""
        return self.args().strip('"(,)')

    def digits(self) -> str:
        return str(self._random.randint(100, 9999))

    def item_regex(self) -> str:
        return rf"\({self._random.randint(10, 999)}\d{{3}},"

    def region(self) -> str:
        return f"'region': '{self._random.choice(REGIONS)}'"

    def exception(self) -> str:
        return self._random.choice(ERRORS)[1]

    def error_word(self) -> str:
        words = self._random.choice(ERRORS)[2].split()
        return self._random.choice([word.strip("'") for word in words if len(word) > 3])

    def error_regex(self) -> str:
        return f"({self.exception()}|{self.exception()}): .*"

    def word(self) -> str:
        """What somebody types into a search box."""
        return self._random.choice((self.item, self.digits, self.id_prefix, self.subject))()

    # Times

    def age(self) -> timedelta:
        """From an hour to two weeks."""
        hours = self._random.choice((1, 6, 24, 24, 72, 168, 336))
        return timedelta(minutes=round(60 * hours * self._random.uniform(0.9, 1.1)))

    def week(self) -> timedelta:
        return timedelta(minutes=7 * 24 * 60 + self._random.randint(-300, 300))

    def minutes(self) -> timedelta:
        return timedelta(minutes=self._random.randint(5, 60))

    def seconds(self) -> timedelta:
        return timedelta(seconds=round(self._random.uniform(0.5, 20), 1))

    def moment(self) -> datetime:
        return self._now - timedelta(minutes=self._random.randrange(29 * 24 * 60))

    def period(self) -> tuple[datetime, datetime]:
        return (end := self.moment()) - self.age(), end

    def short_period(self) -> tuple[datetime, datetime]:
        return (end := self.moment()) - self.minutes(), end

    def date(self) -> str:
        return self.moment().date().isoformat()

    def year(self) -> int:
        return self.moment().year

    def month(self) -> int:
        return self.moment().month

    def day(self) -> int:
        return self.moment().day

    def iso_week(self) -> int:
        return self.moment().isocalendar().week

    def week_day(self) -> int:
        return self._random.randint(1, 7)

    def hour(self) -> int:
        return self._random.randrange(24)

    # Sizes

    def few(self) -> int:
        return self._random.randint(2, 20)

    def length(self) -> int:
        return self._random.randint(26, 120)


def _source(value: object) -> str:
    """Python code for a value, as a person would write it."""
    match value:
        case datetime():
            return f"datetime{value.timetuple()[:5]}".replace(")", ", tzinfo=UTC)")
        case timedelta() if value >= timedelta(minutes=1):
            return f"timedelta(minutes={value // timedelta(minutes=1)})"
        case timedelta():
            return f"timedelta(seconds={value.total_seconds()})"
        case (first, second) if isinstance(value, tuple):
            return f"({_source(first)}, {_source(second)})"
    return repr(value)
