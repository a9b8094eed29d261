"""How often the overview names the cause that was planted in a made-up history, and names none where none was."""

import tempfile
from argparse import ArgumentParser
from collections import Counter
from itertools import cycle, islice

from airflow_dex.core.ledger.ledger import Ledger
from tests.support import planted


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200, help="with a cause; half as many have none")
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    args = parser.parse_args()
    causes = [*islice(cycle(planted.CAUSES), args.cases), *islice(cycle(planted.NO_CAUSES), args.cases // 2)]
    right = Counter()
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(f"sqlite:///{folder}/ledger.db")
        for case, cause in enumerate(causes, args.first):
            planted.plant(ledger, case, cause)
            right[cause] += (is_right := planted.is_right(cause, found := planted.named(ledger, case)))
            if not is_right:
                print(f"case {case}, {cause}: {found}", flush=True)
    for cause, count in Counter(causes).items():
        print(f"{cause:<10}{right[cause]:>4} of {count}")
    print(f"named first in {sum(right[cause] for cause in planted.CAUSES)} of {args.cases}")


if __name__ == "__main__":
    main()
