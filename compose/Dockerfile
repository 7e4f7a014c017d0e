FROM python:3.13-slim AS build
COPY pyproject.toml README.md /source/
COPY consumers /source/consumers
COPY dispatcher /source/dispatcher
RUN python -m venv /opt/dispatcher \
    && /opt/dispatcher/bin/pip install --no-cache-dir '/source[all]'

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home dispatcher
COPY --from=build /opt/dispatcher /opt/dispatcher
ENV PATH=/opt/dispatcher/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
COPY --chown=10001 compose/jobs.py compose/schedule.toml ./
USER 10001
CMD ["dispatcher", "--help"]
