"""Sends webhooks to many merchants. One that is down, or asks for a pause, holds up no other.

Run it with `guard run webhooks:guard`, and see who is in trouble with `guard status webhooks`.
"""

import os
from typing import Any

import httpx
from pydantic import BaseModel

from guard import DeadLetters, Guard, PermanentError, Retry, Throttled, TransientError

guard = Guard(
    "webhooks",
    kafka=os.getenv("KAFKA", "localhost:9092"),
    redis=os.getenv("REDIS", "redis://localhost:6379"),
    dead_letters=DeadLetters("{topic}.DLT"),
)
partners = guard.downstream("partners", rate="50/s")  # For all merchants and replicas together.
client = httpx.AsyncClient(timeout=10)

# Yours are in a database. Check an address before you store it, since this service will call it.
ENDPOINTS = {
    "acme": "http://localhost:8080/acme",
    "globex": "http://localhost:8080/globex",
    "initech": "http://localhost:8080/initech",
}


class Event(BaseModel):
    id: str
    merchant: str
    data: dict[str, Any] = {}


# Records are keyed by merchant, so each merchant gets its events in order. Then no later event
# can show whether the merchant is down or the event is bad, so with `forever` none is given up.
@guard.handler(
    "webhook.requested",
    ordering="key",
    retry=Retry(topics=["3m"], forever=True),
    retry_on=httpx.TransportError,
)
async def send(event: Event) -> None:
    # A record that is parked runs again from here, so what precedes the block only reads.
    if (url := ENDPOINTS.get(event.merchant)) is None:
        raise PermanentError("the merchant has no endpoint")

    async with partners.scope(event.merchant):
        response = await client.post(url, json=event.data, headers={"Webhook-Id": event.id})
        # These are raised inside the block, so that they concern this merchant alone.
        if response.status_code == 429:
            raise Throttled(after=response.headers.get("Retry-After"))
        if response.status_code in (400, 413, 422):
            raise PermanentError(f"the merchant refuses the event with {response.status_code}")
        if not response.is_success:
            raise TransientError(f"the merchant answered {response.status_code}")
