"""A stable delay that spreads triggers due at the same instant."""

from datetime import datetime, timedelta
from hashlib import blake2b

from dispatcher.common.times import aware_instant, to_micros


def jitter_offset(trigger_key: str, instant: datetime, jitter: timedelta) -> timedelta:
    """A delay in [0, jitter), the same in every process for one trigger and instant."""
    span = to_micros(jitter)
    if span <= 0:
        return timedelta(0)
    seed = f"{to_micros(aware_instant(instant, 'instant'))} {trigger_key}"
    digest = blake2b(seed.encode(errors="surrogatepass"), digest_size=16).digest()
    return timedelta(microseconds=int.from_bytes(digest) % span)
