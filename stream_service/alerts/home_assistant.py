"""Publishes streams as MQTT topics, and as devices that Home Assistant discovers."""

import asyncio
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NoReturn

from stream_service.alerts.mqtt import OFFLINE, ONLINE, Broker, Publish, with_client
from stream_service.alerts.mqtt_prefix import TopicPrefix
from stream_service.errors import InputError
from stream_service.events import AlertEvent, CrossingEvent, ResultEvent, StatusEvent
from stream_service.queries.schedule import MODES, ModeName, read_mode
from stream_service.queries.spec import Query
from stream_service.settings.targets import Mqtt
from stream_service.storage.alerts import BROKER, AlertStore, Failure
from stream_service.storage.mode import ModeStore
from stream_service.streams.config import StreamConfig
from stream_service.streams.counts import LineCounts
from stream_service.streams.listeners import Listener, StreamSummary
from stream_service.tasks import Tasks

log = logging.getLogger(__name__)

_LONGEST_STATE = 255  # Home Assistant refuses more
_UNKNOWN = "None"  # its word for no value; an empty payload would remove the topic
_RETRY_S = 2.0
_STREAM_TOPICS = ("availability", "snapshot")
_DIRECTIONS = ("in", "out")
_QUERY_TOPICS = ("alert", "value", "result", *_DIRECTIONS)


@dataclass
class _Device:
    config: StreamConfig = field(default_factory=StreamConfig)
    is_live: bool = False
    queries: dict[str, Query] = field(default_factory=dict)
    topics: set[str] = field(default_factory=set)
    alerting: set[str] = field(default_factory=set)
    states: dict[str, str] = field(default_factory=dict)  # by query, as last published


class HomeAssistant(Listener):
    """Has a device for each stream that `PUT` or the settings made, and one for the service's mode."""

    def __init__(
        self, settings: Mqtt, url: str, store: AlertStore, counts: LineCounts, mode: ModeStore
    ) -> None:
        self._store, self._counts, self._mode = store, counts, mode
        self._tasks = Tasks()
        self._settings, self._discovery, self._url = settings, settings.discovery_prefix, url
        self._claim = TopicPrefix(settings, store.database)
        self._devices: dict[str, _Device] = {}
        self._origin = {"name": "vlmstream", "sw_version": version("vlmstream")}
        self._take_prefix()
        mode.follow(self._show_mode)

    def on_summary(self, summary: StreamSummary) -> None:
        if summary.is_removed:
            for topic in self._devices.pop(summary.id, _Device()).topics:
                self.broker.remove(topic)
        elif summary.config.origin != "socket":
            if summary.id not in self._devices:
                self._tasks.start(self.show_last_image(summary.id))
            self._show(summary.id, summary.config, set(summary.alerting))
            self._set_availability(summary.id, is_live=summary.is_live)

    def on_status(self, event: StatusEvent) -> None:
        if event["stream"] in self._devices:
            self._set_availability(event["stream"], is_live=event["state"] == "live")

    def on_result(self, event: ResultEvent) -> None:
        if not (
            (device := self._devices.get(event["stream"])) and (query := device.queries.get(event["query"]))
        ):
            return
        base = f"{self._prefix}/{event['stream']}/{query.id}"
        if (state := _state(query, event)) != device.states.get(query.id):
            device.states[query.id] = state
            self.broker.retain(f"{base}/value", state.encode(errors="replace"))
            self.broker.retain(f"{base}/result", json.dumps(event).encode())
        # A sensor goes from unknown to off only with a result that does not meet the rule.
        if query.alert and (query.id in device.alerting or _is_clear(query, event)):
            self._set_sensor(event["stream"], query.id)

    def on_crossing(self, event: CrossingEvent) -> None:
        if event["stream"] in self._devices:
            self._set_counts(event["stream"])

    def on_alert(self, event: AlertEvent) -> None:
        if device := self._devices.get(event["stream"]):
            rule = (event["stream"], event["query"])  # with `each`, it may have other alerts open
            others = (alert for alert, _ in self._store.open.values() if alert["id"] != event["id"])
            is_on = event["state"] == "started" or (
                "direction" not in event
                and "object" in event
                and any((a["stream"], a["query"]) == rule for a in others)
            )
            (device.alerting.add if is_on else device.alerting.discard)(event["query"])
            if (query := device.queries.get(event["query"])) and query.alert:
                self._set_sensor(event["stream"], query.id)

    def on_alert_picture(self, stream_id: str, jpeg: bytes) -> None:
        if stream_id in self._devices:
            self.broker.retain(f"{self._prefix}/{stream_id}/snapshot", jpeg)

    async def show_last_image(self, stream: str) -> None:
        """Publishes the image of the stream's newest stored alert, or removes the topic if it has none."""
        with suppress(InputError):
            self.on_alert_picture(stream, await self._store.last_image(stream) or b"")

    async def run(self, is_ready: Callable[[], bool]) -> NoReturn:
        if not self._claim.is_settled:
            await with_client(self._settings, self._claim.own, None, self._report, self._claim.claim)
            if self._claim.name != self._prefix:
                self._take_prefix()
                await asyncio.gather(*map(self.show_last_image, self._devices))
        await self.broker.run(is_ready, self._send_alerts, self._report)

    async def aclose(self) -> None:
        await self._tasks.wait()

    async def _send_alerts(self, publish: Publish) -> None:
        """Sends the stored outbox to the `alerts` topics, also for streams that have no device."""
        has_unsent = self._store.has_unsent[BROKER]
        while True:
            has_unsent.clear()
            try:
                for number in await self._store.ready_to_send(BROKER):
                    if event := await self._store.unsent_event(number):
                        await publish(f"{self._prefix}/{event['stream']}/alerts", json.dumps(event).encode())
                        await self._store.discard_unsent(number)
                await has_unsent.wait()
            except InputError:  # the store has logged it
                await asyncio.sleep(_RETRY_S)

    def _take_prefix(self) -> None:
        """Sets all topics up under the present prefix. Nothing has been published under a former one."""
        self._prefix = prefix = self._claim.name
        filters = [self._config_topic("+", "+"), *(f"{prefix}/+/{name}" for name in _STREAM_TOPICS)]
        filters += [f"{prefix}/+/+/{name}" for name in _QUERY_TOPICS]
        self.broker = Broker(self._settings.model_copy(update={"prefix": prefix}), filters, self._is_in_use)
        self.broker.retain(self._claim.topic, self._claim.owner.encode())
        self._offer_modes()
        for stream, device in self._devices.items():
            device.topics = set()
            self._show(stream, device.config, device.alerting)
            self._set_availability(stream, is_live=device.is_live)

    def _offer_modes(self) -> None:
        topic = f"{self._prefix}/mode"
        device = {"identifiers": [self._prefix], "name": self._prefix, "manufacturer": "vlmstream"}
        select = {
            "unique_id": f"{self._prefix}/select/mode",
            "name": "Mode",
            "icon": "mdi:shield-home",
            "options": MODES,
            "state_topic": topic,
            "command_topic": f"{topic}/set",
            "device": device | {"configuration_url": self._url},
            "origin": self._origin,
            "availability": [{"topic": self.broker.status_topic}],
            "qos": 1,
        }
        self.broker.retain(self._config_topic("select", "mode"), json.dumps(select).encode())
        self.broker.commands[f"{topic}/set"] = self._set_mode
        self._show_mode(self._mode.value)

    def _show_mode(self, mode: ModeName) -> None:
        self.broker.retain(f"{self._prefix}/mode", mode.encode())

    async def _set_mode(self, payload: bytes) -> None:
        try:
            if payload:  # an empty one clears a retained command
                await self._mode.set(read_mode(payload[:200].decode(errors="replace").strip().strip('"')))
        except (ValueError, InputError) as error:
            log.warning("%s/mode/set: %s", self._prefix, error)

    def _report(self, trouble: str | None) -> None:
        if trouble:
            self._store.failures[BROKER] = Failure("MQTT broker", trouble)
        else:
            self._store.failures.pop(BROKER, None)

    def _is_in_use(self, topic: str) -> bool:
        is_select = topic == self._config_topic("select", "mode")
        return is_select or any(topic in device.topics for device in self._devices.values())

    def _show(self, stream: str, config: StreamConfig, alerting: set[str]) -> None:
        """Publishes a stream's device, and removes the topics of queries that it no longer has."""
        device, base = self._devices.setdefault(stream, _Device()), f"{self._prefix}/{stream}"
        queries = config.own_queries
        configs = self._configs(stream, config.name, queries)
        topics = {*configs, *(f"{base}/{name}" for name in _STREAM_TOPICS)}
        for query in queries:
            names = ["value", "result", *["alert"] * bool(query.alert), *_DIRECTIONS * bool(query.line)]
            topics |= {f"{base}/{query.id}/{name}" for name in names}
        for topic in device.topics - topics:
            self.broker.remove(topic)
        device.queries, device.topics, device.alerting = {q.id: q for q in queries}, topics, alerting
        device.config = config
        device.states.clear()
        for topic, entity in configs.items():
            self.broker.retain(topic, json.dumps(entity).encode())
        for query_id in alerting & device.queries.keys():
            self._set_sensor(stream, query_id)
        self._set_counts(stream)

    def _set_counts(self, stream: str) -> None:
        for query_id, counts in self._counts.of(stream).items():
            for direction, count in counts.items():
                self.broker.retain(f"{self._prefix}/{stream}/{query_id}/{direction}", str(count).encode())

    def _set_availability(self, stream: str, *, is_live: bool) -> None:
        self._devices[stream].is_live = is_live
        self.broker.retain(
            f"{self._prefix}/{stream}/availability", ONLINE if is_live else OFFLINE, each_change=True
        )

    def _set_sensor(self, stream: str, query_id: str) -> None:
        state = b"ON" if query_id in self._devices[stream].alerting else b"OFF"
        self.broker.retain(f"{self._prefix}/{stream}/{query_id}/alert", state, each_change=True)

    def _config_topic(self, component: str, name: str) -> str:
        return f"{self._discovery}/{component}/{self._prefix}/{name}/config"

    def _configs(self, stream: str, shown: str | None, queries: Sequence[Query]) -> dict[str, dict[str, Any]]:
        base, entities = f"{self._prefix}/{stream}", []
        for query in queries:
            name = f"{stream}_{query.id}_{len(stream)}"  # the length tells a_b, c from a, b_c
            title = query.id.replace("_", " ").replace("-", " ").capitalize()
            if query.alert:
                entities.append(
                    ("binary_sensor", name, {"name": title, "state_topic": f"{base}/{query.id}/alert"})
                )
            for direction in _DIRECTIONS if query.line else ():
                counter = {"name": f"{title} {direction}", "state_topic": f"{base}/{query.id}/{direction}"}
                entities.append(
                    ("sensor", f"{name}_{direction}", counter | {"state_class": "total_increasing"})
                )
            if query.kind != "yes_no":
                sensor = {"name": title, "state_topic": f"{base}/{query.id}/value"}
                entities.append(
                    ("sensor", name, sensor | ({"state_class": "measurement"} if query.locates else {}))
                )
        if any(query.alert for query in queries):
            image = {"name": "Last alert", "image_topic": f"{base}/snapshot", "content_type": "image/jpeg"}
            entities.append(("image", stream, image))
        device = {
            "identifiers": [f"{self._prefix}/{stream}"],
            "name": shown or stream,
            "manufacturer": "vlmstream",
        }
        common = {
            "device": device | {"configuration_url": f"{self._url}/#camera/{stream}"},
            "origin": self._origin,
            "availability": [{"topic": self.broker.status_topic}, {"topic": f"{base}/availability"}],
            "availability_mode": "all",
            "qos": 1,
        }
        # The last alert's image matters most when its camera has just gone dark.
        of_image = {"availability": [{"topic": self.broker.status_topic}]}
        return {
            self._config_topic(component, name): {"unique_id": f"{self._prefix}/{component}/{name}"}
            | entity
            | common
            | (of_image if component == "image" else {})
            for component, name, entity in entities
        }


def _is_clear(query: Query, result: ResultEvent) -> bool:
    """Returns whether a result shows that no alert is about to start."""
    rule = query.alert
    if not rule or rule.judges_tracks or rule.verify or result["finish"] == "skipped":
        return True
    if rule.during or rule.modes:  # it may be met for hours, and unarmed
        return True
    if query.each:
        return not any(rule.is_met(result | answer) for answer in result["value"])
    return rule.is_met(result) is False


def _state(query: Query, result: ResultEvent) -> str:
    """Returns a sensor's state: the answer, the number of boxes or points, or each object's answer."""
    if (value := result["value"]) is None:
        return _UNKNOWN
    values = [each["value"] for each in value] if query.each else [len(value) if query.locates else value]
    texts = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values if v is not None)
    return (", ".join(texts) or _UNKNOWN)[:_LONGEST_STATE]
