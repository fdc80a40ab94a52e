from tests.support.pictures import encode, flat
from tests.support.service import next_event

AWAY = {"id": "q", "kind": "yes_no", "prompt": "Is it?", "alert": {"min_probability": 0, "modes": ["away"]}}


def test_the_mode_arms_a_rule_that_is_met_and_wrong_input_changes_nothing(server):
    assert server.http.get("/v1/mode").json() == {"mode": "home"}
    with server.put("guarded", queries=[AWAY]), server.socket("guarded") as socket:
        socket.send(encode(flat(200)))
        result = next_event(socket, "result")
        for path, written, said in [
            ("mode", {"mode": "abroad"}, "mode: there is no mode 'abroad'"),
            ("mode", {}, "mode: Field required"),
            ("streams/guarded/queries/q", AWAY | {"alert": {"during": "22:00-26:00"}}, "'22:00-26:00'"),
        ]:
            refusal = server.http.put(f"/v1/{path}", json=written)
            assert refusal.status_code == 400 and said in refusal.json()["error"]["message"]
        unarmed = {"stream": "guarded", "query": "q", "armed": False, "until": None}
        assert server.http.get("/v1/arming").json()["rules"] == [unarmed]
        assert server.stream("guarded")["alerting"] == []
        try:
            assert server.http.put("/v1/mode", json={"mode": "Away"}).json() == {"mode": "away"}
            alert = next_event(socket, "alert")
            assert (alert["state"], alert["frame"]) == ("started", 0) and alert["time"] > result["time"]
            assert server.http.get("/v1/arming").json()["rules"] == [unarmed | {"armed": True}]
        finally:
            server.http.put("/v1/mode", json={"mode": "home"})
