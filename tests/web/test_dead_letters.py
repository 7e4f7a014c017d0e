"""The API's routes for feeds and dead letters."""

from tests.engine.test_feeds import Producer, echo
from tests.web.test_roles import make_token


def test_a_feed_and_its_dead_letters(scheduler, client):
    producer = Producer(scheduler)
    scheduler.add_job("echo", echo)
    client.put("/api/feeds/orders", json={"job": "echo", "description": "new"}).raise_for_status()
    producer.send(b'{"password": "hunter2",}')
    scheduler.run_due()
    [feed] = client.get("/api/feeds").json()["items"]
    assert feed["state"] == "reading"
    [change] = client.put("/api/feeds/orders", json=feed | {"max_backlog": 5}).json()["changes"]
    assert change["differences"] == {"max_backlog": [100_000, 5]}

    [letter] = client.get("/api/dead-letters").json()["items"]
    shown = client.get(f"/api/dead-letters/{letter['id']}").json()["body"]
    assert shown == '{"password": "***",}'

    def replay(body, **options):
        given = {"ids": [letter["id"]], "body": body}
        return client.post("/api/dead-letters/replay", json=given, **options).status_code

    operator = {"Authorization": f"Bearer {make_token(scheduler, 'ops', 'operate')}"}
    assert (replay("{}", headers=operator), replay(shown), replay('{"n": 1}')) == (403, 422, 200)
    scheduler.run_due()
    assert [run.result for run in scheduler.runs(job="echo")] == [{"n": 1}]
    assert client.post("/api/dead-letters/purge", json={"all": True}).json() == {"count": 0}
    assert client.post("/api/dead-letters/purge", json={}).status_code == 422
