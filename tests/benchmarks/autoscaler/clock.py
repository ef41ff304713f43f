"""The waits of the autoscaler and of our controller, all shortened by one factor."""

from typing import NamedTuple

from tests.support.controller import run_after

# These are the two programs' defaults, in minutes.
UNNEEDED, RECHECK = 10, 5
MIN_NODE_AGE, MOVE_TIMEOUT = 10, 10


class Clock(NamedTuple):
    """A clock that runs `speed` times as fast as a real one. Neither program computes any faster for it."""

    speed: int

    def seconds(self, minutes):
        return 60 * minutes / self.speed

    def autoscaler_flags(self):
        return (
            f"--scan-interval={self._text(1 / 6)}",
            f"--scale-down-unneeded-time={self._text(UNNEEDED)}",
            f"--unremovable-node-recheck-timeout={self._text(RECHECK)}",
            f"--scale-down-delay-after-add={self._text(10)}",
            f"--scale-down-delay-after-failure={self._text(3)}",
            f"--kube-client-qps={5 * self.speed}",
            f"--kube-client-burst={10 * self.speed}",
            # The default is 5 s. With less than 1 s, the scheduler might not have seen the taint.
            "--node-delete-delay-after-taint=1s",
        )

    def policy(self, policy):
        """The policy with shorter waits. It must have one profile, with just ConsolidateNodes."""
        guards = {"settle": self._text(0.5), "backoff": {"initial": self._text(5), "max": self._text(360)}}
        waits = {"minNodeAge": self._text(MIN_NODE_AGE), "removalTimeout": self._text(30)}
        [profile] = policy["profiles"]
        [plugin] = profile["pluginConfig"]
        return policy | {
            "guards": policy.get("guards", {}) | guards,
            "moves": policy.get("moves", {}) | {"timeout": self._text(MOVE_TIMEOUT)},
            "profiles": [profile | {"pluginConfig": [plugin | {"args": plugin.get("args", {}) | waits}]}],
        }

    def controller(self):
        """The command that runs our controller. No setting would shorten its pause after a costly review."""
        return run_after(f"""
            from reconciler.engine import scheduler
            pause, speed = scheduler.BALANCE_COOLDOWN, {self.speed}
            shorter = pause._replace(factor=pause.factor / speed, longest=pause.longest / speed)
            scheduler.BALANCE_COOLDOWN = shorter
        """)

    def _text(self, minutes):
        return f"{self.seconds(minutes):.3f}s"
