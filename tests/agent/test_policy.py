"""Tables for the agent's pure functions. tests/botyard/breaker.rs runs this file."""

import unittest

from breaker import Build, Fault, Quarantine, Reason, Result, judge, stays_out
from counters import parse_nvidia_smi

HOUR = 3600


def build(
    worker: str,
    started: float,
    result: Result = "retried",
    reason: Reason = "device",
    revision: str | None = "abc",
    builder: str = "hip",
) -> Build:
    """Returns a build that took 10 seconds. Workers with one initial share a card."""
    is_clean = result in ("passed", "failed", "lost", "running")
    fault = None if is_clean else reason
    return Build(worker, worker[0], builder, started, started + 10, revision, result, fault)


class Policy(unittest.TestCase):
    def test_a_build_is_retried_until_the_commit_is_the_likelier_cause(self) -> None:
        table: list[tuple[str, list[Build], Result]] = [
            ("a first fault", [], "retried"),
            ("a second GPU", [build("b", 0)], "blamed"),
            ("a lost build between", [build("b", 0), build("c", 20, "lost")], "blamed"),
            ("the same GPU twice", [build("a", 0)], "retried"),
            ("the same GPU thrice", [build("a", 0), build("a", 20)], "abandoned"),
            ("the retry passed", [build("b", 0), build("c", 20, "passed")], "retried"),
            ("the retry was red", [build("b", 0), build("c", 20, "failed")], "retried"),
            ("the retry is running", [build("b", 0), build("c", 20, "running")], "retried"),
            ("a build beside it passed", [build("b", 0), build("c", 5, "passed")], "blamed"),
            ("an older request", [build("b", 0), build("c", 20, "passed", revision="x")], "blamed"),
            ("another partition", [build("a2", 0)], "retried"),
            ("both at once", [build("b", 95)], "retried"),
            ("long ago", [build("b", -7 * HOUR)], "retried"),
            ("another builder", [build("b", 0, builder="cuda")], "retried"),
            ("a disk, then a GPU", [build("b", 0, reason="disk")], "retried"),
            ("a merged request", [build("b", 0, revision="old")], "retried"),
            (
                "merged twice",
                [build("b", 0, revision="older"), build("c", 20, revision="old")],
                "abandoned",
            ),
            ("after the breaker", [build("b", 0), build("c", 20, "blamed")], "retried"),
        ]
        for title, history, expected in table:
            current = build("a", 100, "running")
            current.reason = "device"
            self.assertEqual(judge(current, [*history, current]), expected, title)

    def test_a_worker_stays_out_only_for_faults_of_its_own(self) -> None:
        def five_times(
            *following: tuple[str, Result], reason: Reason = "device", apart: float = HOUR
        ) -> bool:
            """Worker `a` fails five builds, and the `following` builds come after each."""
            history, quarantines = [], []
            for began in (apart * index for index in range(5)):
                failed = build("a", began, reason=reason)
                quarantines.append(Quarantine(Fault(reason, ""), began, failed))
                history.append(failed)
                for position, (worker, result) in enumerate(following, 1):
                    history.append(build(worker, began + 20 * position, result))
            self.assertFalse(stays_out(quarantines[:4], history))
            return stays_out(quarantines, history)

        self.assertTrue(five_times(("b", "passed")))
        self.assertTrue(five_times(("b", "failed")))
        self.assertTrue(five_times(("a", "passed")))
        self.assertFalse(five_times(("b", "passed"), apart=7 * HOUR))
        self.assertFalse(five_times(("b", "passed"), reason="disk"))
        self.assertFalse(five_times(("b", "blamed")))
        self.assertFalse(five_times(("a", "retried"), ("a", "abandoned")))
        self.assertTrue(five_times(("a", "retried"), ("a", "abandoned"), ("b", "passed")))

    def test_nvidia_smis_counts_are_read_only_if_they_are_numbers(self) -> None:
        for output, expected in [
            ("1, 23\n", {"uncorrected": 1, "corrected": 23}),
            ("[N/A], [N/A]\n", {}),
            ("Unable to determine the device handle for GPU0000:01:00.0: Unknown Error\n", {}),
            ("", {}),
        ]:
            self.assertEqual(parse_nvidia_smi(output), expected, output)


if __name__ == "__main__":
    unittest.main()
