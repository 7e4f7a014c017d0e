# RabbitMQ, PostgreSQL, two schedulers and any number of workers. See README.md beside this file.

x-broker: &broker amqp://dispatcher:${RABBITMQ_PASSWORD:-dispatcher}@rabbitmq:5672/

x-dispatcher: &dispatcher
  build:
    context: ..
    dockerfile: compose/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-monitored: &monitored
  restart: unless-stopped
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen('http://127.0.0.1:9100/readyz', timeout=3)
    interval: 10s
    timeout: 5s
    retries: 3
    start_period: 20s

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    # A node files its data under its host name, so a new name would orphan the volume.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: dispatcher
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-dispatcher}
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # Not as root, which could create the Erlang cookie before the server does, and lock it out.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dispatcher
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-dispatcher}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the temporary server that initialises the data listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dispatcher]
      interval: 5s
      timeout: 5s
      retries: 12

  apply:
    <<: *dispatcher
    command: [dispatcher, apply, schedule.toml]
    environment:
      DISPATCHER_DB: &db postgresql://dispatcher:${POSTGRES_PASSWORD:-dispatcher}@postgres:5432/dispatcher
    depends_on:
      postgres: { condition: service_healthy }

  scheduler:
    <<: [*dispatcher, *monitored]
    command: [dispatcher, run, --monitor-port, "9100"]
    environment:
      DISPATCHER_DB: *db
      DISPATCHER_BROKER: *broker
    deploy:
      replicas: 2
    depends_on:
      apply: { condition: service_completed_successfully }
      rabbitmq: { condition: service_healthy }

  worker:
    <<: [*dispatcher, *monitored]
    command: [dispatcher, worker, jobs, --monitor-port, "9100"]
    environment:
      DISPATCHER_BROKER: *broker
    # On SIGTERM a worker finishes its running jobs. Allow for the longest.
    stop_grace_period: 1m
    depends_on:
      rabbitmq: { condition: service_healthy }

volumes:
  rabbitmq:
  postgres:
