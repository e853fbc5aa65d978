"""Prometheus metrics. They name no session, topic or person, since anyone may read them."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from envoy_channel.hub.app import Hub

if TYPE_CHECKING:
    from prometheus_client import Metric

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics:
    """Counts in plain numbers, so that the library is loaded only by a hub that is scraped."""

    def __init__(self, hub: Hub) -> None:
        self.requests: Counter[tuple[str, int]] = Counter()
        self._hub = hub
        self._seconds: dict[str, float] = {}
        self._buckets: Counter[tuple[str, int]] = Counter()

    def observe(self, route: str, status: int, seconds: float) -> None:
        self.requests[route, status] += 1
        self._seconds[route] = self._seconds.get(route, 0) + seconds
        self._buckets[route, bisect.bisect_left(BOUNDS, seconds)] += 1

    async def serve(self, request: Request) -> Response:
        from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

        return Response(generate_latest(self), media_type=CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import PROCESS_COLLECTOR
        from prometheus_client.core import CounterMetricFamily as Count
        from prometheus_client.core import GaugeMetricFamily as Gauge
        from prometheus_client.core import HistogramMetricFamily as Histogram

        hub = self._hub
        requests = Count("envoy_requests", "Answered /v1 requests", labels=["route", "status"])
        for (route, status), count in self.requests.items():
            requests.add_metric([route, str(status)], count)
        times = Histogram("envoy_request_seconds", "Time to answer", labels=["route"])
        for route, seconds in self._seconds.items():
            counts = itertools.accumulate(self._buckets[route, i] for i in range(len(BOUNDS) + 1))
            times.add_metric(
                [route], list(zip([*map(str, BOUNDS), "+Inf"], counts, strict=True)), seconds
            )
        messages = Count("envoy_messages", "Messages by outcome", labels=["outcome"])
        for outcome in ("stored", "duplicate", "delivered", "expired", "cancelled", "lost"):
            messages.add_metric([outcome], hub.counts[outcome])
        yield from (requests, times, messages)
        yield Count("envoy_frames", "Relay frames sent, repeats included", hub.counts["frames"])
        yield Gauge("envoy_sessions_known", "Running or stopped", len(hub.registry.records))
        yield Gauge("envoy_relays", "Sessions that this hub relays", len(hub.relays))
        yield Gauge("envoy_pending", "Direct mail not yet taken", len(hub.tracker.pending.direct()))
        yield Gauge("envoy_hubs", "Hubs at work, this one included", len(hub.peers))
        yield from PROCESS_COLLECTOR.collect()
