from prometheus_client.parser import text_string_to_metric_families

from tests.support.oracle import noise
from tests.support.pictures import encode
from tests.support.service import next_event, set_queries
from tests.support.waiting import wait_for


def samples(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {
        (s.name.removeprefix("vlmstream_"), *s.labels.values()): s.value for f in families for s in f.samples
    }


def test_what_a_stream_did_stays_counted_and_its_name_is_no_label(server):
    wait_for(lambda: len(server.http.get("/v1/streams").json()["streams"]) == 1)
    before = samples(server)
    with server.socket("passer-by") as socket:
        set_queries(socket, {"kind": "caption", "max_tokens": 8})
        total_ms, tokens, picture = 0, 0, noise(0)
        for patch in range(3):
            picture[:2, 8 * patch : 8 * patch + 2] = 255  # a little changes, so no answer is free
            socket.send(encode(picture))
            result = next_event(socket, "result")
            total_ms += result["latency_ms"]["total"]
            tokens += result["work"]["tokens"]
        socket.send(b"no picture")
        next_event(socket, "error")
        during = samples(server)
    wait_for(lambda: server.http.get("/v1/streams/passer-by").status_code == 404)
    after = samples(server)
    grown = {key: after[key] - before.get(key, 0) for key in after}

    counted = ("frames_received", "frames_bad", "frames_skipped", "results", "patches")
    assert [grown[f"{name}_total",] for name in counted] == [4, 1, 0, 3, 3 * 16]
    assert abs(grown["latency_seconds_sum", "total"] - total_ms / 1e3) < 1e-6
    assert grown["latency_seconds_count", "decode"] == grown["batch_pictures_sum",] == 3
    assert 16 <= grown["patches_encoded_total",] < 3 * 16
    assert grown["tokens_prefilled_total",] == tokens > 0
    assert 0 < grown["draft_tokens_accepted_total",] <= grown["draft_tokens_total",]
    assert grown["device_busy_seconds_total", "engine"] > 0 and 0 <= after["device_idle_ratio",] < 1
    assert after["kv_tokens",] == 16384 and after["process_resident_memory_bytes", "engine"] > 1e8
    assert during["streams", "live"] == 1 and during["stream_live", "door"] == 0
    assert during.keys() == before.keys()
