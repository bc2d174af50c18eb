# The demo's consumer, for compose.yaml.
FROM python:3.12.11-slim-bookworm
WORKDIR /src
COPY pyproject.toml README.md LICENSE* ./
COPY guard guard
RUN pip install --no-cache-dir '.[demo]'
WORKDIR /
USER nobody
