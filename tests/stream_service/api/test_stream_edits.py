"""Names, single queries and ETags. tests/end_to_end/test_ray.py runs these on Ray too."""

from concurrent.futures import ThreadPoolExecutor

URL = "/v1/streams/edited"


def question(prompt):
    return {"kind": "yes_no", "prompt": prompt}


def prompts(server):
    return {query["id"]: query["prompt"] for query in server.stream("edited")["queries"]}


def test_a_name_is_kept_until_it_is_changed_or_cleared(server):
    with server.put("edited", name=" Straße Süd 門 ") as made:
        assert made["name"] == server.http.put(URL, json={}).json()["name"] == "Straße Süd 門"
        assert server.http.put(URL, json={"name": "x" * 101}).json()["error"]["param"] == "name"
        for nothing in ("", None):
            server.http.put(URL, json={"name": "A"})
            assert server.http.put(URL, json={"name": nothing}).json()["name"] is None


def test_edits_of_different_queries_all_hold(server):
    with server.put("edited", queries=[]), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: server.http.put(f"{URL}/queries/q{n}", json=question(f"{n}?")), range(8)))
        order = list(prompts(server))
        assert server.http.put(f"{URL}/queries/q3", json=question("New?") | {"id": "q3"}).status_code == 200
        assert list(prompts(server)) == order
        assert [server.http.delete(f"{URL}/queries/q5").status_code for _ in range(2)] == [204, 404]
        for wrong in (question("A?") | {"id": "other"}, {"kind": "yes_no"}, []):
            assert server.http.put(f"{URL}/queries/q1", json=wrong).json()["error"]["code"] == "bad_query"
        assert prompts(server) == {f"q{n}": "New?" if n == 3 else f"{n}?" for n in range(8) if n != 5}
    assert server.http.put(f"{URL}/queries/q", json=question("A?")).status_code == 404


def test_a_write_from_a_stale_copy_is_refused_however_the_stream_was_changed(server):
    camera = {"source": "rtsp://127.0.0.1:1/a", "username": "u"}
    with server.put("edited", **camera, password="one", queries=[]):
        for change in (
            lambda: server.http.put(URL, json=camera | {"password": "two"}),
            lambda: server.http.put(f"{URL}/queries/other", json=question("Other?")),
        ):
            read = server.http.get(URL)
            stale = {"If-Match": read.headers["ETag"]}
            assert read.json()["etag"] == read.headers["ETag"] == server.http.get(URL).headers["ETag"]
            change()
            refused = [server.http.put(URL, json={}, headers=stale), server.http.delete(URL, headers=stale)]
            assert [(r.status_code, r.json()["error"]["code"]) for r in refused] == [(412, "stale")] * 2
        assert server.http.put(URL, json={}, headers={"If-None-Match": "*"}).status_code == 412
        fresh = {"If-Match": server.http.get(URL).headers["ETag"]}
        with ThreadPoolExecutor(4) as pool:
            replies = pool.map(
                lambda n: server.http.put(URL, json=camera | {"name": f"{n}"}, headers=fresh), range(4)
            )
        assert sorted(reply.status_code for reply in replies) == [200, 412, 412, 412]
        assert server.stream("edited")["has_password"]
        cleared = server.http.put(URL, json=camera | {"username": "", "password": ""}).json()
        assert (cleared["username"], cleared["has_password"]) == (None, False)
    assert server.http.put(URL, json={}, headers=fresh).status_code == 412


def test_a_masked_address_can_be_edited_and_is_never_stored(server):
    with server.put("edited", source="rtsp://127.0.0.1:1/a?user=a&password=b") as made:
        moved = server.http.put(URL, json={"source": made["source"].replace("/a?", "/b?")}).json()
        same = server.http.put(URL, json={"source": "rtsp://127.0.0.1:1/b?user=a&password=b"}).json()
        assert moved["etag"] == same["etag"]
        assert server.http.put(URL, json={"source": "rtsp://127.0.0.1:1/b?key=***"}).status_code == 400


def test_health_names_each_model(server):
    models = server.http.get("/healthz").json()["models"]
    assert models["default"].items() >= {"runner": "engine", "state": "ready", "device": "cpu"}.items()
    assert models["detector"]["runner"] == "detector" and len(models) == 2
