"""Rate limits as providers keep them. `wait_for` admits a call, or says how long it must wait."""

import time
from collections import deque


class Bucket:
    """Refills evenly, and holds `burst` periods' worth."""

    def __init__(self, amount, seconds, burst=1.0):
        self.rate, self.size = amount / seconds, amount * burst
        self.level, self.at = self.size, time.monotonic()

    def wait_for(self, amount):
        now = time.monotonic()
        self.level, self.at = min(self.size, self.level + (now - self.at) * self.rate), now
        return max(0.0, (amount - self.level) / self.rate)

    def take(self, amount):
        self.level -= amount

    def least_seconds(self, total):
        return max(0.0, (total - self.size) / self.rate)


class Window:
    """Counts what was taken in the last `seconds`."""

    def __init__(self, amount, seconds):
        self.amount, self.seconds, self.taken = amount, seconds, deque()

    def wait_for(self, amount):
        now = time.monotonic()
        while self.taken and self.taken[0][0] <= now - self.seconds:
            self.taken.popleft()
        is_full = sum(each for _, each in self.taken) + amount > self.amount
        return self.taken[0][0] + self.seconds - now if is_full else 0.0

    def take(self, amount):
        self.taken.append((time.monotonic(), amount))

    def least_seconds(self, total):
        return (total - 1) // self.amount * self.seconds
