"""An OpenTelemetry span for each attempt, all in the trace of the record's producer.

A retry keeps the original headers, so the trace continues through the retry topics.
Run it with `guard run tracing:guard`.
"""

import os
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from guard import Guard, Record, RetryLater, Skip
from guard.middleware import CallNext

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
tracer = provider.get_tracer("invoicing")


async def traced(record: Record[Any], call_next: CallNext) -> object:
    headers = {name: value.decode(errors="replace") for name, value in record.headers if value}
    with tracer.start_as_current_span(
        f"process {record.topic}",
        context=propagate.extract(headers),
        kind=trace.SpanKind.CONSUMER,
        attributes={"messaging.message.id": record.id, "guard.attempt": record.attempt},
        # An error's message may quote the payload, so only its type is recorded.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            return await call_next(record)
        except Skip:
            raise
        except BaseException as error:
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise


guard = Guard("invoicing", kafka=os.getenv("KAFKA", "localhost:9092"), middleware=[traced])


@guard.handler("invoice.requested")
async def invoice(record: Record[str]) -> None:
    if record.attempt == 1:  # Stands in for data that is late.
        raise RetryLater("the customer is not known yet")
