"""Streams as MQTT topics, and as Home Assistant devices by its discovery."""

import json
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from stream_service.alerts.mqtt import OFFLINE, ONLINE, Broker
from stream_service.queries.spec import Query
from stream_service.settings.targets import Mqtt

_LONGEST_STATE = 255  # Home Assistant refuses more
_UNKNOWN = "None"  # its word for no value; an empty payload would remove the topic
_QUERY_TOPICS = ("alert", "value", "result")


@dataclass
class _Device:
    queries: dict[str, Query] = field(default_factory=dict)
    topics: set[str] = field(default_factory=set)
    alerting: set[str] = field(default_factory=set)
    states: dict[str, str] = field(default_factory=dict)  # by query, as last published


class HomeAssistant:
    def __init__(self, settings: Mqtt, url: str) -> None:
        self._prefix, self._discovery, self._url = settings.prefix, settings.discovery_prefix, url
        self.broker = Broker(settings, self._config_topic("+", "+"))
        self._devices: dict[str, _Device] = {}
        self._origin = {"name": "vlmstream", "sw_version": version("vlmstream")}

    def show(self, stream: str, queries: list[Query], alerting: set[str], *, is_live: bool) -> None:
        device, base = self._devices.setdefault(stream, _Device()), f"{self._prefix}/{stream}"
        configs = self._configs(stream, queries)
        topics = {*configs, f"{base}/availability", f"{base}/snapshot"}
        for query in queries:
            topics |= {
                f"{base}/{query.id}/{name}" for name in _QUERY_TOPICS if query.alert or name != "alert"
            }
        for topic in device.topics - topics:
            self.broker.retain(topic, b"")
        device.queries, device.topics, device.alerting = {q.id: q for q in queries}, topics, alerting
        device.states.clear()
        for topic, config in configs.items():
            self.broker.retain(topic, json.dumps(config).encode())
        for query_id in alerting & device.queries.keys():
            self.broker.retain(f"{base}/{query_id}/alert", b"ON", each_change=True)
        self.broker.retain(f"{base}/availability", ONLINE if is_live else OFFLINE, each_change=True)

    def remove(self, stream: str) -> None:
        for topic in self._devices.pop(stream, _Device()).topics:
            self.broker.retain(topic, b"")

    def show_picture(self, stream: str, jpeg: bytes) -> None:
        if stream in self._devices:
            self.broker.retain(f"{self._prefix}/{stream}/snapshot", jpeg)

    def hear(self, event: dict[str, Any]) -> None:
        if event["type"] == "alert":  # also of a stream that has no device, or no longer
            self.broker.announce(f"{self._prefix}/{event['stream']}/alerts", json.dumps(event).encode())
        if not (device := self._devices.get(event["stream"])):
            return
        base, query = f"{self._prefix}/{event['stream']}", device.queries.get(event.get("query", ""))
        if event["type"] == "status":
            self.broker.retain(
                f"{base}/availability", ONLINE if event["state"] == "live" else OFFLINE, each_change=True
            )
        elif event["type"] == "alert":
            (device.alerting.add if event["state"] == "started" else device.alerting.discard)(event["query"])
        elif event["type"] == "result" and query and (state := _state(event)) != device.states.get(query.id):
            device.states[query.id] = state
            self.broker.retain(f"{base}/{query.id}/value", state.encode(errors="replace"))
            self.broker.retain(f"{base}/{query.id}/result", json.dumps(event).encode())
        # Off takes a result to say so. One that is about to start an alert does not.
        if query and query.alert and event["type"] in ("alert", "result"):
            is_on = query.id in device.alerting
            if is_on or event["type"] == "alert" or query.alert.is_met(event) is False:
                self.broker.retain(f"{base}/{query.id}/alert", b"ON" if is_on else b"OFF", each_change=True)

    def _config_topic(self, component: str, name: str) -> str:
        return f"{self._discovery}/{component}/{self._prefix}/{name}/config"

    def _configs(self, stream: str, queries: list[Query]) -> dict[str, dict[str, Any]]:
        base, entities = f"{self._prefix}/{stream}", []
        for query in queries:
            name = f"{stream}_{query.id}_{len(stream)}"  # the length tells a_b, c from a, b_c
            title = query.id.replace("_", " ").replace("-", " ").capitalize()
            if query.alert:
                entities.append(
                    ("binary_sensor", name, {"name": title, "state_topic": f"{base}/{query.id}/alert"})
                )
            if query.kind != "yes_no":
                sensor = {"name": title, "state_topic": f"{base}/{query.id}/value"}
                entities.append(
                    ("sensor", name, sensor | ({"state_class": "measurement"} if query.locates else {}))
                )
        if any(query.alert for query in queries):
            image = {"name": "Last alert", "image_topic": f"{base}/snapshot", "content_type": "image/jpeg"}
            entities.append(("image", stream, image))
        device = {"identifiers": [f"{self._prefix}/{stream}"], "name": stream, "manufacturer": "vlmstream"}
        common = {
            "device": device | {"configuration_url": f"{self._url}/#camera/{stream}"},
            "origin": self._origin,
            "availability": [{"topic": self.broker.status_topic}, {"topic": f"{base}/availability"}],
            "availability_mode": "all",
            "qos": 1,
        }
        # The last alert's picture matters most when its camera has just gone dark.
        of_image = {"availability": [{"topic": self.broker.status_topic}]}
        return {
            self._config_topic(component, name): {"unique_id": f"{self._prefix}/{component}/{name}"}
            | entity
            | common
            | (of_image if component == "image" else {})
            for component, name, entity in entities
        }


def _state(result: dict[str, Any]) -> str:
    value = len(result["value"]) if result["kind"] in ("detect", "point") else result["value"]
    text = value if isinstance(value, str) or value is None else json.dumps(value, ensure_ascii=False)
    return (text or _UNKNOWN)[:_LONGEST_STATE]
