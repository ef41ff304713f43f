"""Keeps what an engine reports, for tests to read."""

from reconciler.engine.observer import Observer


class Journal(Observer):
    """All that the engine has reported, in order."""

    def __init__(self):
        self.reviews = []
        self.rejections = []
        self.obstacles = []
        self.done = []
        self.failures = []
        self.gone = []
        self.call_offs = []
        self.outcomes = []
        self.errors = []

    def switched_off(self, instance, error):
        self.errors.append(error)

    def reviewed(self, key, trigger, seconds):
        self.reviews.append((key.instance.name, key.scope))

    def evicted(self, command, eviction, in_background=False):
        self.done.append(eviction.pod.name)

    def called_off(self, command, eviction, why):
        self.call_offs.append(why)

    def judged(self, move, outcome):
        self.outcomes.append(str(outcome))

    def already_gone(self, command, eviction):
        self.gone.append(eviction.pod.name)

    def failed(self, command, eviction, why):
        self.failures.append(eviction.pod.name)

    def rejected(self, instance, pod, why):
        self.rejections.append((pod.name, why))

    def cannot_act(self, instance, why):
        self.obstacles.append(why)
