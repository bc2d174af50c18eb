"""`Guard(lifespan=...)`: what the handlers need, open for as long as they are called."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from guard.api.errors import StartupError
from guard.handling.annotations import signature_of
from guard.handling.classifying import leaves, type_name
from guard.handling.locating import location, package_of

Lifespan = Callable[[Any], AbstractAsyncContextManager[object]]


def read_lifespan(value: Any) -> Lifespan | None:
    if value is None:
        return None
    usage = "pass an `async def lifespan(guard)` that yields, decorated with @asynccontextmanager"
    inner = inspect.unwrap(value)
    miswritten = inspect.isgeneratorfunction(inner) or inspect.iscoroutinefunction(inner)
    if miswritten or inspect.isasyncgenfunction(value) or hasattr(value, "__aenter__"):
        raise ValueError(usage)
    try:
        signature_of(value).bind(None)
    except TypeError:
        raise ValueError(usage) from None
    return value  # type: ignore[no-any-return]


@asynccontextmanager
async def entered(lifespan: Lifespan | None, guard: object) -> AsyncIterator[None]:
    stack = AsyncExitStack()
    try:
        if lifespan is not None:
            await stack.enter_async_context(lifespan(guard))
    except Exception as error:
        # Not its message, which may quote a password.
        cause = leaves(error)[0]
        place = ":".join(map(str, location(cause, package_of(lifespan)) or ()))
        raise StartupError(f"the lifespan failed with {type_name(cause)} at {place}") from error
    try:
        yield
    finally:
        # With no error thrown in, so what follows its `yield` runs however the guard ends.
        await stack.aclose()
