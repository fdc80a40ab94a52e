"""All replicas' metrics as one set, each under the label `replica`."""

from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from stream_service.app.polled_metrics import ProcessMetrics

_FRONT = ProcessMetrics({}, list)


def merged(
    by_replica: dict[int, list[Metric]], replicas: list[dict[str, Any]], refused_calls: int
) -> list[Metric]:
    busy = CounterMetricFamily("vlmstream_errors", "", labels=["code"])
    busy.add_metric(["busy"], refused_calls)
    own = [*(family for family in _FRONT.collect() if family.name.startswith("process_")), busy]
    families: dict[str, Metric] = {}
    for replica, theirs in [*by_replica.items(), ("front", own)]:
        for family in theirs:
            whole = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            whole.samples += [s._replace(labels=s.labels | {"replica": str(replica)}) for s in family.samples]
    up = GaugeMetricFamily("vlmstream_replica_up", "1 if it is ready.", labels=["replica"])
    losses = CounterMetricFamily("vlmstream_replica_losses", "Times that it was lost.", labels=["replica"])
    for state in replicas:
        up.add_metric([str(state["replica"])], state["status"] == "ready")
        losses.add_metric([str(state["replica"])], state["losses"])
    return [*families.values(), up, losses]
